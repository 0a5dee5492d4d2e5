package app

import (
	"encoding/json"
	"errors"
	"io"
	iofs "io/fs"
	"math"
	"os"
	"slices"
	"syscall"
)

// runManifest lists what qfs created in a run directory. An export is writable, so
// the command can add files, which must not be deleted. Manifests are appended to
// the lock file, and the last complete one applies. A mountpoint has none.
type runManifest struct {
	// IsExporting means that the command has not started, so qfs created every file.
	IsExporting bool
	// Paths are relative to the run directory, with each directory before its entries.
	Paths []string
}

func (d *runDirectory) appendManifest(manifest runManifest) error {
	return json.NewEncoder(d.lockFile).Encode(manifest)
}

// recordExportedPaths appends a manifest of the directory's current entries.
func (d *runDirectory) recordExportedPaths() error {
	var manifest runManifest
	err := iofs.WalkDir(os.DirFS(d.path), ".", func(path string, _ iofs.DirEntry, err error) error {
		if path != "." {
			manifest.Paths = append(manifest.Paths, path)
		}
		return err
	})
	if err != nil {
		return err
	}
	return d.appendManifest(manifest)
}

func (d *runDirectory) readManifest() (last runManifest) {
	decoder := json.NewDecoder(io.NewSectionReader(d.lockFile, 0, math.MaxInt64))
	for {
		var next runManifest
		if decoder.Decode(&next) != nil {
			return last
		}
		last = next
	}
}

// removeManifestPaths keeps the directories that have other entries.
func (d *runDirectory) removeManifestPaths() error {
	manifest := d.readManifest()
	if manifest.IsExporting {
		return os.RemoveAll(d.path)
	}
	// os.Root does not follow a symlink out of the directory.
	root, err := os.OpenRoot(d.path)
	if err != nil {
		return err
	}
	defer root.Close()
	for _, path := range slices.Backward(manifest.Paths) {
		err := root.Remove(path)
		if err != nil && !errors.Is(err, iofs.ErrNotExist) && !errors.Is(err, syscall.ENOTEMPTY) {
			return err
		}
	}
	return nil
}
