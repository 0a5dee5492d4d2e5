package source

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"qfs/internal/filenames"
)

// MaxEntries is the maximum number of entries in one directory, and in all the
// directories that a view uses.
const MaxEntries = 200_000

// ignoredDirectories belong to other tools; their content is never part of a checkpoint.
var ignoredDirectories = []string{".git", ".cache", "lost+found"}

// sidecarPatterns match the files that are listed together with a single-file source.
var sidecarPatterns = append([]string{
	filenames.Config, filenames.ModelOptConfig, filenames.MistralParams, "generation_config.json",
	"preprocessor_config.json", "processor_config.json", "video_preprocessor_config.json",
	"tokenizer*", "vocab*", "merges.txt", "special_tokens_map.json", "added_tokens.json",
	"chat_template*", "tekken.json", "*.model", "*.tiktoken", "*.py",
}, filenames.QWeightConfigs...)

// lister creates the nodes of a Directory. It resolves symlinks by path, which
// is subject to races; reads are confined by opening files through an [os.Root].
type lister struct {
	directory *Directory
	// mutex guards childrenByName, children and isListed of every node.
	mutex sync.Mutex
}

// localNode is a file or directory of a Directory. The children of a directory are
// resolved on first use, so that an unused directory costs nothing.
type localNode struct {
	node
	resolved resolvedPath
	// ancestors are the resolved paths from the checkpoint directory down to this directory.
	ancestors      []string
	childrenByName map[string]*localNode
	isListed       bool
}

func (l *lister) newRootNode(directory string) (*localNode, error) {
	directory, err := l.addRoots(directory)
	if err != nil {
		return nil, err
	}
	resolved, err := l.resolveEntry(directory)
	if err != nil {
		return nil, err
	}
	return newDirectoryNode(".", resolved, nil), nil
}

func newDirectoryNode(name string, resolved resolvedPath, ancestors []string) *localNode {
	return &localNode{
		node: node{entry: Entry{Path: name, ModTime: resolved.info.ModTime()}}, resolved: resolved,
		ancestors: append(slices.Clip(ancestors), resolved.path()), childrenByName: map[string]*localNode{},
	}
}

func (l *lister) listDirectory(directory string) (*localNode, error) {
	root, err := l.newRootNode(directory)
	if err != nil {
		return nil, err
	}
	return root, l.listChildren(root)
}

func (l *lister) listSingleFile(shardPath string) (*localNode, error) {
	parent, name := filepath.Split(shardPath)
	root, err := l.newRootNode(parent + ".")
	if err != nil {
		return nil, err
	}
	children, err := os.ReadDir(root.resolved.path())
	if err != nil {
		return nil, err
	}
	for _, child := range children {
		if isSidecarFile(child) {
			l.addChild(root, child.Name())
		}
	}
	// The user specified this file, so it may be a symlink to any path. Its root is
	// added after the sidecar files are resolved, so they cannot resolve into it.
	target, err := filepath.EvalSymlinks(filepath.Join(root.resolved.path(), name))
	if err != nil {
		return nil, err
	}
	if err := l.addRoot(filepath.Dir(target)); err != nil {
		return nil, err
	}
	shard := l.newNode(name, target, nil)
	root.childrenByName[shard.Name()] = shard
	root.finishListing()
	return root, nil
}

func isSidecarFile(file fs.DirEntry) bool {
	name := file.Name()
	if file.IsDir() || strings.Contains(name, filenames.ShardSuffix) || strings.HasSuffix(name, ".index.json") {
		return false
	}
	return slices.ContainsFunc(sidecarPatterns, func(pattern string) bool {
		matched, _ := path.Match(pattern, name)
		return matched
	})
}

// listChildren resolves all children of a directory, once.
func (l *lister) listChildren(parent *localNode) error {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if parent.isListed {
		return nil
	}
	directory, err := parent.resolved.root.OpenFile(parent.resolved.name, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return stripPathError(err)
	}
	defer directory.Close()
	names, err := directory.Readdirnames(MaxEntries + 1)
	if err != nil && !errors.Is(err, io.EOF) {
		return stripPathError(err)
	}
	if len(names) > MaxEntries {
		return fmt.Errorf("contains more than %d files; specify the directory of one checkpoint", MaxEntries)
	}
	// On a case-insensitive filesystem, findChild may have added other spellings.
	listedChildren := make(map[string]*localNode, len(names))
	for _, name := range names {
		child := l.addChild(parent, name)
		listedChildren[child.Name()] = child
	}
	parent.childrenByName = listedChildren
	parent.finishListing()
	return nil
}

func (n *localNode) finishListing() {
	for _, child := range n.childrenByName {
		n.children = append(n.children, &child.node)
	}
	slices.SortFunc(n.children, func(a, b fs.DirEntry) int { return strings.Compare(a.Name(), b.Name()) })
	n.isListed = true
}

// findChild resolves one child without listing parent.
func (l *lister) findChild(parent *localNode, name string) (*localNode, error) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if child := parent.childrenByName[name]; child != nil {
		return child, nil
	}
	if parent.isListed || !parent.IsDir() {
		return nil, fs.ErrNotExist
	}
	if _, err := parent.resolved.root.Lstat(filepath.Join(parent.resolved.name, name)); err != nil {
		return nil, stripPathError(err)
	}
	return l.addChild(parent, name), nil
}

func (l *lister) addChild(parent *localNode, name string) *localNode {
	child := parent.childrenByName[name]
	if child == nil {
		child = l.newNode(path.Join(parent.entry.Path, name), filepath.Join(parent.resolved.path(), name), parent.ancestors)
		parent.childrenByName[child.Name()] = child
	}
	return child
}

func (l *lister) newNode(name, absolutePath string, ancestors []string) *localNode {
	if slices.Contains(ignoredDirectories, path.Base(name)) {
		return &localNode{node: node{entry: Entry{Path: name}}, isListed: true}
	}
	resolved, err := l.resolveEntry(absolutePath)
	switch {
	case err != nil:
	case !utf8.ValidString(name):
		name, err = strings.ToValidUTF8(name, "\uFFFD"), errors.New("the file name is not valid UTF-8; rename it")
	case resolved.info.Mode().IsRegular():
		history := &fileHistory{watcher: l.directory.watcher}
		open := func() (File, error) { return openLocalFile(name, resolved, history) }
		return &localNode{node: node{entry: Entry{Path: name, Size: resolved.info.Size(), ModTime: resolved.info.ModTime(), Open: open}}}
	case !resolved.info.IsDir():
		err = errors.New("a FIFO, socket or device, not a regular file; move it out of the checkpoint")
	case slices.Contains(ancestors, resolved.path()):
		err = errors.New("a symlink to an ancestor directory; remove the link")
	default:
		return newDirectoryNode(name, resolved, ancestors)
	}
	openWithError := func() (File, error) { return nil, fmt.Errorf("%s: %w", name, err) }
	return &localNode{node: node{entry: Entry{Path: name, Open: openWithError}}}
}
