package source

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// standaloneFile is a local file that belongs to no [Directory].
type standaloneFile struct {
	File
	watcher *writeWatcher
}

// OpenLocalFile opens one regular file. As in a [Directory], a read returns
// [ErrChanged] once the file has been modified.
func OpenLocalFile(path string) (File, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, stripPathError(err))
	}
	if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s: not a regular file", path)
	}
	targetPath, err := filepath.EvalSymlinks(path)
	if err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(filepath.Dir(targetPath))
	if err != nil {
		return nil, err
	}
	defer root.Close()
	watcher := new(writeWatcher)
	file, err := openLocalFile(path, resolvedPath{root, filepath.Base(targetPath), info}, &fileHistory{watcher: watcher})
	if err != nil {
		return nil, errors.Join(err, watcher.close())
	}
	return standaloneFile{file, watcher}, nil
}

func (f standaloneFile) Close() error { return errors.Join(f.File.Close(), f.watcher.close()) }
