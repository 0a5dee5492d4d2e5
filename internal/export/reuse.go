package export

import (
	"context"
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"qfs/source"
)

// reuseSourceFiles hard-links or clones the files that are identical to a source
// file to their temporary paths. It returns those files and the remaining ones.
func (e *exporter) reuseSourceFiles(ctx context.Context, files []*file) (reused, remaining []*file, err error) {
	cloneFailed := false
	for _, f := range files {
		if err := ctx.Err(); err != nil {
			return nil, nil, err
		}
		// Only shards are linked: editing a linked config would edit the source's.
		shouldLink := e.Hardlink && f.isShard()
		// After one failed clone, skip the attempt for small files, of which there may be thousands.
		if !shouldLink && cloneFailed && f.size < minDirectSize {
			remaining = append(remaining, f)
			continue
		}
		var tally *FileStats
		var action string
		err := withOrigin(e.view, f, func(path string, fd int) error {
			temporaryPath := e.journal.getTemporaryPath(f)
			if shouldLink {
				err := linkOpenFile(path, fd, temporaryPath)
				if err == nil {
					tally, action = &e.result.Linked, "linked"
					return nil
				}
				e.result.LinkError = err
				e.logger.Debug("export link failed", "file", f.name, "error", err)
			}
			if err := cloneFile(fd, temporaryPath, f.mode); err == nil {
				tally, action = &e.result.Cloned, "cloned"
			} else {
				cloneFailed = true
				e.logger.Debug("export clone failed", "file", f.name, "error", err)
			}
			return nil
		})
		switch {
		case err != nil:
			return nil, nil, err
		case tally == nil:
			remaining = append(remaining, f)
		default:
			e.logFile(f, action)
			tally.add(FileStats{1, f.size})
			reused = append(reused, f)
		}
	}
	return reused, remaining, nil
}

// withOrigin calls callback if f is byte-identical to a local source file.
func withOrigin(view fs.FS, f *file, callback func(path string, fd int) error) error {
	opened, err := source.OpenFile(view, f.name)
	if err != nil {
		return err
	}
	defer opened.Close()
	if alias, ok := opened.(source.Alias); ok {
		if local, ok := alias.Origin().(source.Local); ok {
			return local.WithDescriptor(func(fd int) error { return callback(local.Path(), fd) })
		}
	}
	return nil
}

// linkOpenFile hard-links path to newPath, provided that path still refers to the
// file open as fd.
func linkOpenFile(path string, fd int, newPath string) error {
	if err := unix.Link(path, newPath); err != nil {
		return &fs.PathError{Op: "link", Path: path, Err: err}
	}
	if !isSameFile(fd, newPath) {
		return errors.Join(errors.New(path+" was replaced"), os.Remove(newPath))
	}
	return nil
}

func isSameFile(fd int, path string) bool {
	var opened, pathStat unix.Stat_t
	return unix.Fstat(fd, &opened) == nil && unix.Lstat(path, &pathStat) == nil &&
		opened.Dev == pathStat.Dev && opened.Ino == pathStat.Ino
}
