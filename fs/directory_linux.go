package fs

import (
	"context"
	"errors"
	iofs "io/fs"
	"maps"
	"path"
	"slices"
	"sync"
	"syscall"

	gofuse "github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
)

// directoryNode creates its child nodes lazily, at their first lookup.
type directoryNode struct {
	node
	mutex        sync.Mutex
	inodeNumbers map[string]uint64 // by name, so that Readdir and Lookup return the same number
}

var (
	_ gofuse.NodeLookuper  = (*directoryNode)(nil)
	_ gofuse.NodeReaddirer = (*directoryNode)(nil)
)

func (d *directoryNode) Lookup(ctx context.Context, name string, out *fuse.EntryOut) (*gofuse.Inode, syscall.Errno) {
	child := d.GetChild(name)
	if child == nil {
		operations, fileType, err := d.newChildNode(path.Join(d.path, name))
		if errors.Is(err, iofs.ErrNotExist) || errors.Is(err, iofs.ErrInvalid) {
			return nil, syscall.ENOENT
		} else if err != nil {
			return nil, d.reportError(err)
		}
		child = d.NewPersistentInode(ctx, operations, gofuse.StableAttr{Mode: fileType, Ino: d.getInodeNumber(name)})
	}
	var attributes fuse.AttrOut
	if entry, ok := child.Operations().(gofuse.NodeGetattrer); ok {
		_ = entry.Getattr(ctx, nil, &attributes) // no implementation returns an error
	}
	out.Attr = attributes.Attr
	out.SetAttrTimeout(attributes.Timeout())
	return child, 0
}

func (d *directoryNode) newChildNode(name string) (entry gofuse.InodeEmbedder, fileType uint32, err error) {
	s := d.server
	if generateContent := s.options.DynamicFiles[name]; generateContent != nil {
		return &dynamicFileNode{node: node{server: s, path: name, modTime: s.startTime}, generateContent: generateContent}, fuse.S_IFREG, nil
	}
	info, err := iofs.Stat(s.tree, name)
	if err != nil {
		return nil, 0, err
	}
	modTime := info.ModTime()
	if modTime.IsZero() {
		modTime = s.startTime
	}
	if info.IsDir() {
		return &directoryNode{node: node{server: s, path: name, modTime: modTime}}, fuse.S_IFDIR, nil
	}
	return &fileNode{node: node{server: s, path: name, modTime: modTime, size: info.Size()}}, fuse.S_IFREG, nil
}

func (d *directoryNode) Readdir(context.Context) (gofuse.DirStream, syscall.Errno) {
	entries, err := iofs.ReadDir(d.server.tree, d.path)
	if err != nil {
		return nil, d.reportError(err)
	}
	fileTypes := map[string]uint32{}
	for _, entry := range entries {
		fileTypes[entry.Name()] = fuse.S_IFREG
		if entry.IsDir() {
			fileTypes[entry.Name()] = fuse.S_IFDIR
		}
	}
	for name := range d.server.options.DynamicFiles {
		if path.Dir(name) == d.path {
			fileTypes[path.Base(name)] = fuse.S_IFREG
		}
	}
	_, parent := d.Parent()
	if parent == nil {
		parent = &d.Inode
	}
	dirEntries := []fuse.DirEntry{
		{Name: ".", Mode: fuse.S_IFDIR, Ino: d.StableAttr().Ino},
		{Name: "..", Mode: fuse.S_IFDIR, Ino: parent.StableAttr().Ino},
	}
	for _, name := range slices.Sorted(maps.Keys(fileTypes)) {
		dirEntries = append(dirEntries, fuse.DirEntry{Name: name, Mode: fileTypes[name], Ino: d.getInodeNumber(name)})
	}
	return gofuse.NewListDirStream(dirEntries), 0
}

// getInodeNumber uses a counter, not a hash of the path: go-fuse treats entries
// with colliding numbers as the same file.
func (d *directoryNode) getInodeNumber(name string) uint64 {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	if d.inodeNumbers == nil {
		d.inodeNumbers = map[string]uint64{}
	}
	if d.inodeNumbers[name] == 0 {
		d.inodeNumbers[name] = d.server.lastInodeNumber.Add(1)
	}
	return d.inodeNumbers[name]
}
