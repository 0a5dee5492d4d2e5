package source

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"qfs/internal/paths"
)

// addRoots allows reads from directory and, if it is in a Hub cache, from that
// cache's blob directories. It returns directory with symlinks resolved.
func (l *lister) addRoots(directory string) (string, error) {
	directory, err := paths.Resolve(directory)
	if err != nil {
		return "", err
	}
	for _, root := range append([]string{directory}, findBlobDirectories(directory)...) {
		if err := l.addRoot(root); err != nil {
			return "", err
		}
	}
	return directory, nil
}

// findBlobDirectories returns REPO/blobs for a directory under REPO/snapshots or
// REPO/blobs, and huggingface_hub's shared blob store, a sibling of REPO, if it
// exists.
func findBlobDirectories(directory string) []string {
	for ; directory != filepath.Dir(directory); directory = filepath.Dir(directory) {
		repo := filepath.Dir(directory)
		blobDirectory := filepath.Join(repo, "blobs")
		if directory != blobDirectory && filepath.Base(directory) != "snapshots" || !isNonSymlinkDirectory(blobDirectory) {
			continue
		}
		sharedBlobDirectory := filepath.Join(filepath.Dir(repo), "blobs")
		if _, err := os.Lstat(filepath.Join(sharedBlobDirectory, ".huggingface-shared-blobs")); err == nil && isNonSymlinkDirectory(sharedBlobDirectory) {
			return []string{blobDirectory, sharedBlobDirectory}
		}
		return []string{blobDirectory}
	}
	return nil
}

// isNonSymlinkDirectory rejects symlinks, which would allow reads from an arbitrary target.
func isNonSymlinkDirectory(name string) bool {
	info, err := os.Lstat(name)
	return err == nil && info.IsDir()
}

func (l *lister) addRoot(directory string) error {
	root, err := os.OpenRoot(directory)
	if err == nil {
		l.directory.roots = append(l.directory.roots, root)
	}
	return err
}

// resolvedPath is the location of a listed file, with its metadata at listing time.
type resolvedPath struct {
	root *os.Root
	name string // relative to root, without symlinks
	info fs.FileInfo
}

func (p resolvedPath) path() string { return filepath.Join(p.root.Name(), p.name) }

func (l *lister) resolveEntry(absolutePath string) (resolvedPath, error) {
	info, err := os.Lstat(absolutePath)
	if err == nil && info.Mode()&fs.ModeSymlink != 0 {
		link := absolutePath
		if absolutePath, err = filepath.EvalSymlinks(link); err != nil {
			target, _ := os.Readlink(link)
			return resolvedPath{}, fmt.Errorf("a broken symlink to %s (%s); download the file again or remove the link", target, err.Error())
		}
		info, err = os.Lstat(absolutePath)
	}
	if err != nil {
		return resolvedPath{}, err
	}
	for _, root := range l.directory.roots {
		if name, err := filepath.Rel(root.Name(), absolutePath); err == nil && filepath.IsLocal(name) {
			return resolvedPath{root: root, name: name, info: info}, nil
		}
	}
	return resolvedPath{}, fmt.Errorf("a symlink to %s, outside the checkpoint; "+
		"if the target is part of the checkpoint, replace the symlink with a copy or a hard link", absolutePath)
}
