package export

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"qfs/internal/paths"
	"qfs/internal/units"
	"qfs/source"
)

func newExporter(view View, directory string, options Options) (*exporter, error) {
	if directory == "" {
		return nil, errors.New("the output directory path is empty")
	}
	e := &exporter{Options: options, view: view, verified: map[journalRecord]bool{}}
	var err error
	if e.directory, err = paths.Resolve(directory); err != nil {
		return nil, fmt.Errorf("%s: %w", directory, err)
	}
	pathsByName := getLocalPaths(e.Source)
	sourceFiles := slices.Sorted(maps.Values(pathsByName))
	if err := rejectOverlap(e.directory, e.SourcePath, sourceFiles); err != nil {
		return nil, err
	}
	var adapterFiles []string
	for _, tree := range e.Adapters {
		adapterFiles = slices.AppendSeq(adapterFiles, maps.Values(getLocalPaths(tree)))
	}
	adapterMode := restrictModeByAll(adapterFiles, 0o666)
	e.version.CtimeHash = hashCtimes(sourceFiles)
	if e.version.Fingerprint, err = view.Fingerprint(); err != nil {
		return nil, err
	}
	e.encoderVersion = readEncoderVersion(view)
	e.version.Fingerprint = prefixFingerprint(e.encoderVersion, e.version.Fingerprint)
	// A shard without a source file of its name, as in GGUF, combines all of them.
	getCombinedMode := sync.OnceValue(func() fs.FileMode { return restrictModeByAll(sourceFiles, adapterMode) })
	e.files, err = listFiles(view)
	for _, f := range e.files {
		if path, ok := pathsByName[f.name]; ok || !f.isShard() {
			f.mode = restrictMode(path, adapterMode)
		} else {
			f.mode = getCombinedMode()
		}
	}
	return e, err
}

// restrictMode clears the group and other bits of mode if that class cannot read
// path, as cp does.
func restrictMode(path string, mode fs.FileMode) fs.FileMode {
	if info, err := os.Stat(path); err == nil {
		for readBit, classBits := range map[fs.FileMode]fs.FileMode{0o040: 0o070, 0o004: 0o007} {
			if info.Mode()&readBit == 0 {
				mode &^= classBits
			}
		}
	}
	return mode
}

func restrictModeByAll(paths []string, mode fs.FileMode) fs.FileMode {
	for _, path := range paths {
		mode = restrictMode(path, mode)
	}
	return mode
}

func (e *exporter) getDirectoryMode() fs.FileMode {
	return restrictModeByAll(append(slices.Collect(maps.Keys(e.Adapters)), e.SourcePath), 0o777)
}

// getLocalPaths maps the names of tree's local files to their absolute paths.
// Files that cannot be opened are omitted: a view that needs one reports the
// error.
func getLocalPaths(tree fs.FS) map[string]string {
	if tree == nil {
		return nil
	}
	pathsByName := map[string]string{}
	_ = fs.WalkDir(tree, ".", func(name string, _ fs.DirEntry, _ error) error {
		if opened, err := source.OpenFile(tree, name); err == nil {
			defer opened.Close()
			if local, ok := opened.(source.Local); ok {
				pathsByName[name] = local.Path()
			}
		}
		return nil
	})
	return pathsByName
}

func rejectOverlap(directory, sourcePath string, sourceFiles []string) error {
	if sourcePath == "" {
		return nil
	}
	root, err := paths.Resolve(sourcePath)
	if err != nil {
		return err
	}
	// Symlink targets can be outside root. Checking one file per target directory is sufficient.
	pathsToCheck, seen := []string{root}, map[string]bool{}
	for _, path := range sourceFiles {
		if parent := filepath.Dir(path); !strings.HasPrefix(path, root+"/") && !seen[parent] {
			pathsToCheck, seen[parent] = append(pathsToCheck, path), true
		}
	}
	for _, checkedPath := range pathsToCheck {
		if overlap, err := paths.Overlap(directory, checkedPath); err != nil {
			return err
		} else if overlap {
			return fmt.Errorf("%s overlaps the source (%s); export into a directory outside it", directory, checkedPath)
		}
	}
	return nil
}

// hashCtimes hashes the files' ctimes, which, unlike mtimes, cannot be restored.
func hashCtimes(sourceFiles []string) string {
	digest := sha256.New()
	for _, path := range sourceFiles {
		var stat unix.Stat_t
		err := unix.Stat(path, &stat)
		fmt.Fprintln(digest, stat.Ctim.Nano(), err)
	}
	return fmt.Sprintf("%.16x", digest.Sum(nil))
}

// CheckFreeSpace returns an error if the filesystem of directory has fewer than
// requiredBytes available.
func CheckFreeSpace(directory string, requiredBytes uint64) error {
	var stat unix.Statfs_t
	if err := unix.Statfs(directory, &stat); err != nil {
		return &fs.PathError{Op: "statfs", Path: directory, Err: err}
	}
	availableBytes := stat.Bavail * getBlockSize(&stat)
	// Object stores and unlimited tmpfs report zero blocks.
	if stat.Blocks == 0 || requiredBytes <= availableBytes {
		return nil
	}
	return fmt.Errorf("%s: not enough space: the export needs %s and %s is free; free disk space and rerun the command",
		directory, units.FormatSize(requiredBytes), units.FormatSize(availableBytes))
}
