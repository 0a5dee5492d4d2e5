package source

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"qfs/internal/filenames"
)

// Directory is a checkpoint on a mounted filesystem. [Open] lists its top level,
// and any other entry is recorded as it is on first use.
// Its files are [Versioned], [Prefetcher] and [Local].
//
// An entry that must not be read (a dangling, cyclic or escaping symlink, a FIFO,
// a device) is listed as an empty file, and opening it returns an error with the
// reason. Directories such as .git and .cache are listed as empty.
type Directory struct {
	lister   lister
	rootNode *localNode
	// roots are the directories that may contain files, the checkpoint directory first.
	roots   []*os.Root
	watcher *writeWatcher
}

var (
	_ fs.StatFS    = (*Directory)(nil)
	_ fs.ReadDirFS = (*Directory)(nil)
)

// Open lists a checkpoint directory, or one .safetensors file with the config and
// tokenizer files in its directory. It reads no file content.
func Open(path string) (*Directory, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, wrapNotExistError(path, err)
	}
	if err := validateCheckpointPath(path, info); err != nil {
		return nil, err
	}
	directory := &Directory{watcher: new(writeWatcher)}
	directory.lister.directory = directory
	if info.IsDir() {
		directory.rootNode, err = directory.lister.listDirectory(path)
	} else {
		directory.rootNode, err = directory.lister.listSingleFile(path)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", path, err), directory.Close())
	}
	return directory, nil
}

func (d *Directory) findNode(op, name string) (*localNode, error) {
	if !fs.ValidPath(name) {
		return nil, &fs.PathError{Op: op, Path: name, Err: fs.ErrInvalid}
	}
	n := d.rootNode
	if name == "." {
		return n, nil
	}
	for component := range strings.SplitSeq(name, "/") {
		var err error
		if n, err = d.lister.findChild(n, component); err != nil {
			return nil, &fs.PathError{Op: op, Path: name, Err: err}
		}
	}
	return n, nil
}

// Open opens a directory or a regular file. A regular file implements [File].
func (d *Directory) Open(name string) (fs.File, error) {
	n, err := d.findNode("open", name)
	if err != nil {
		return nil, err
	}
	if !n.IsDir() {
		return n.entry.Open()
	}
	children, err := d.ReadDir(name)
	if err != nil {
		return nil, err
	}
	return &directoryHandle{node: &n.node, remainingEntries: children}, nil
}

// Stat describes a file or directory without opening it or listing its parent.
func (d *Directory) Stat(name string) (fs.FileInfo, error) {
	n, err := d.findNode("stat", name)
	if err != nil {
		return nil, err
	}
	return n.Info()
}

// ReadDir lists a directory in name order.
func (d *Directory) ReadDir(name string) ([]fs.DirEntry, error) {
	n, err := d.findNode("readdir", name)
	if err != nil {
		return nil, err
	}
	if err = errNotDirectory; n.IsDir() {
		err = d.lister.listChildren(n)
	}
	if err != nil {
		return nil, &fs.PathError{Op: "readdir", Path: name, Err: err}
	}
	return slices.Clone(n.children), nil
}

// Close releases the directory's descriptors. Open files remain readable.
func (d *Directory) Close() error {
	err := d.watcher.close()
	for _, root := range d.roots {
		err = errors.Join(err, root.Close())
	}
	return err
}

func wrapNotExistError(path string, err error) error {
	if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	hint := "specify a checkpoint directory, a .safetensors file or hf://org/repo"
	if spec := suggestHubSpec(path); spec != "" {
		hint = "for the Hugging Face repository of that name, use " + spec
	}
	return fmt.Errorf("%s: %w; %s", path, fs.ErrNotExist, hint)
}

// validateCheckpointPath rejects paths that are commonly mistaken for a checkpoint.
func validateCheckpointPath(path string, info fs.FileInfo) error {
	if info.IsDir() {
		return rejectCacheRepoDirectory(path)
	}
	if !info.Mode().IsRegular() {
		return fmt.Errorf("%s: not a directory or a regular file", path)
	}
	if filenames.IsSafetensors(path) {
		return nil
	}
	if hint := filenames.DescribeUnsupportedWeights(path); hint != "" {
		return fmt.Errorf("%s: %s", path, hint)
	}
	return fmt.Errorf("%s: not a .safetensors file; specify the checkpoint directory, such as %s", path, filepath.Dir(path))
}

func rejectCacheRepoDirectory(path string) error {
	if !strings.HasPrefix(filepath.Base(path), "models--") {
		return nil
	}
	snapshots, _ := os.ReadDir(filepath.Join(path, "snapshots"))
	if len(snapshots) == 0 {
		return nil
	}
	var snapshotList strings.Builder
	for _, snapshot := range snapshots {
		snapshotList.WriteString("\n  " + filepath.Join(path, "snapshots", snapshot.Name()))
	}
	return fmt.Errorf("%s: a Hugging Face cache directory, not a checkpoint; specify one of its snapshots:%s", path, &snapshotList)
}
