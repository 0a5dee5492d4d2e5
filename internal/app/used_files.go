package app

import (
	"io/fs"

	"qfs/internal/checkpoint"
	"qfs/source"
)

// listUsedFiles returns the source without the files that every view excludes, so
// that those affect neither the permissions nor the speed of a view.
func (s *Source) listUsedFiles() fs.FS {
	var names []string
	for _, view := range s.Views {
		names = append(names, view.SourceFiles()...)
	}
	return newSubtree(s.tree, names)
}

// listReferenceFiles returns the files of tree that a reference checkpoint consists of.
func listReferenceFiles(tree fs.FS) (fs.FS, error) {
	reference, err := checkpoint.LoadReference(tree)
	if err != nil {
		return nil, err
	}
	var names []string
	for _, file := range reference.Files() {
		names = append(names, file.Name)
	}
	return newSubtree(tree, names), reference.Close()
}

// newSubtree returns the files of tree that names lists. Only an open file has its size and mtime.
func newSubtree(tree fs.FS, names []string) fs.FS {
	entries := make([]source.Entry, len(names))
	for i, name := range names {
		entries[i] = source.Entry{Path: name, Open: func() (source.File, error) { return source.OpenFile(tree, name) }}
	}
	return source.NewTree(entries)
}
