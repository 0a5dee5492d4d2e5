package app

import (
	iofs "io/fs"
	"strings"
)

// renamedTree presents the top-level directory oldName of tree as newName.
type renamedTree struct {
	tree             iofs.FS
	oldName, newName string
}

func (t renamedTree) Open(path string) (iofs.File, error) {
	return t.tree.Open(replaceFirstElement(path, t.newName, t.oldName))
}

func (t renamedTree) ReadDir(path string) ([]iofs.DirEntry, error) {
	entries, err := iofs.ReadDir(t.tree, replaceFirstElement(path, t.newName, t.oldName))
	for i, entry := range entries {
		if path == "." && entry.Name() == t.oldName {
			entries[i] = renamedEntry{entry, t.newName}
		}
	}
	return entries, err
}

type renamedEntry struct {
	iofs.DirEntry
	name string
}

func (e renamedEntry) Name() string { return e.name }

func replaceFirstElement(path, oldName, newName string) string {
	if firstElement, _, _ := strings.Cut(path, "/"); firstElement == oldName {
		return newName + path[len(oldName):]
	}
	return path
}
