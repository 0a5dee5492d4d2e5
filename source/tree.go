package source

import (
	"errors"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"
)

// Entry is one file of a tree.
type Entry struct {
	// Path is slash-separated and relative. Parent directories are created implicitly.
	Path string
	Size int64
	// SizeFunc, if set, replaces Size. Stat and Info call it; listing does not.
	SizeFunc func() int64
	ModTime  time.Time
	// Open opens the file. If it is nil, the entry is a directory, which may be empty.
	Open func() (File, error)
}

// NewTree returns a read-only tree of files. It is an [fs.StatFS] and an
// [fs.ReadDirFS], so neither Stat nor ReadDir opens a file. An entry is omitted if
// its path is invalid or conflicts with an earlier entry.
func NewTree(files []Entry) fs.FS { return newTree(files) }

type tree struct{ nodes map[string]*node }

// node is a file or a directory. It implements [fs.DirEntry].
type node struct {
	entry    Entry
	children []fs.DirEntry
}

var (
	errIsDirectory  = errors.New("is a directory")
	errNotDirectory = errors.New("is not a directory")
)

func newTree(files []Entry) *tree {
	t := &tree{nodes: map[string]*node{".": {entry: Entry{Path: "."}}}}
	for _, file := range files {
		if fs.ValidPath(file.Path) {
			t.addEntry(file)
		}
	}
	for _, n := range t.nodes {
		slices.SortFunc(n.children, func(a, b fs.DirEntry) int { return strings.Compare(a.Name(), b.Name()) })
	}
	return t
}

// addEntry returns the node at entry.Path, or nil if an ancestor is a regular
// file. A directory's mtime is the maximum mtime of its descendants.
func (t *tree) addEntry(entry Entry) *node {
	n, exists := t.nodes[entry.Path]
	if entry.Path != "." {
		parent := t.addEntry(Entry{Path: path.Dir(entry.Path), ModTime: entry.ModTime})
		if parent == nil || !parent.IsDir() {
			return nil
		}
		if !exists {
			n = &node{entry: entry}
			t.nodes[entry.Path] = n
			parent.children = append(parent.children, n)
		}
	}
	if n.IsDir() && entry.ModTime.After(n.entry.ModTime) {
		n.entry.ModTime = entry.ModTime
	}
	return n
}

func (t *tree) findNode(op, name string) (*node, error) {
	if !fs.ValidPath(name) {
		return nil, &fs.PathError{Op: op, Path: name, Err: fs.ErrInvalid}
	}
	n, ok := t.nodes[name]
	if !ok {
		return nil, &fs.PathError{Op: op, Path: name, Err: fs.ErrNotExist}
	}
	return n, nil
}

// Open opens a directory or a regular file. A regular file implements [File].
func (t *tree) Open(name string) (fs.File, error) {
	n, err := t.findNode("open", name)
	if err != nil {
		return nil, err
	}
	if n.IsDir() {
		return &directoryHandle{node: n, remainingEntries: n.children}, nil
	}
	return n.entry.Open()
}

// Stat describes a file or directory without opening it.
func (t *tree) Stat(name string) (fs.FileInfo, error) {
	n, err := t.findNode("stat", name)
	if err != nil {
		return nil, err
	}
	return n.Info()
}

// ReadDir lists a directory in name order.
func (t *tree) ReadDir(name string) ([]fs.DirEntry, error) {
	n, err := t.findNode("readdir", name)
	if err != nil {
		return nil, err
	}
	if !n.IsDir() {
		return nil, &fs.PathError{Op: "readdir", Path: name, Err: errNotDirectory}
	}
	return slices.Clone(n.children), nil
}

func (n *node) Name() string { return path.Base(n.entry.Path) }
func (n *node) IsDir() bool  { return n.entry.Open == nil }

func (n *node) Type() fs.FileMode {
	if n.IsDir() {
		return fs.ModeDir
	}
	return 0
}

func (n *node) Info() (fs.FileInfo, error) {
	if n.IsDir() {
		return fileInfo{name: n.Name(), mode: fs.ModeDir | 0o555, modTime: n.entry.ModTime}, nil
	}
	size := n.entry.Size
	if n.entry.SizeFunc != nil {
		size = n.entry.SizeFunc()
	}
	return NewFileInfo(n.entry.Path, size, n.entry.ModTime), nil
}

type directoryHandle struct {
	node             *node
	remainingEntries []fs.DirEntry
}

func (f *directoryHandle) Stat() (fs.FileInfo, error) { return f.node.Info() }
func (f *directoryHandle) Close() error               { return nil }

func (f *directoryHandle) Read([]byte) (int, error) {
	return 0, &fs.PathError{Op: "read", Path: f.node.entry.Path, Err: errIsDirectory}
}

func (f *directoryHandle) ReadDir(count int) ([]fs.DirEntry, error) {
	if count > 0 && len(f.remainingEntries) == 0 {
		return nil, io.EOF
	}
	if count <= 0 || count > len(f.remainingEntries) {
		count = len(f.remainingEntries)
	}
	batch := slices.Clone(f.remainingEntries[:count])
	f.remainingEntries = f.remainingEntries[count:]
	return batch, nil
}
