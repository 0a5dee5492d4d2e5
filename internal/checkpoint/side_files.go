package checkpoint

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"qfs/internal/filenames"
	"qfs/source"
)

// FileSelection is the files of a checkpoint that one view uses. Its lists are
// sorted by name and must not be modified.
type FileSelection struct {
	// SideFiles pass through unchanged.
	SideFiles []*File
	// Files are SideFiles and [Checkpoint.Files].
	Files []*File
	// Excluded names the other files. A name that ends in a slash is a whole directory.
	Excluded []string
}

// sideFileSet provides the files of a checkpoint other than its shards, indexes and configs.
type sideFileSet struct {
	checkpoint *Checkpoint
	tree       fs.FS
	// rejectedNames are top-level files that contradict or duplicate the files of a view.
	rejectedNames map[string]bool
	defaultNames  map[string]bool
	getDefaults   func() (*FileSelection, error)
	// loadedFiles maps a name to its *File.
	loadedFiles sync.Map
}

var errTooManyFiles = fmt.Errorf("the checkpoint exceeds the limit of %d files", source.MaxEntries)

// loadDefaults finds the default side files, and returns an error for each unusable one.
func (s *sideFileSet) loadDefaults() (errs []error) {
	s.defaultNames, errs = findSideFiles(s)
	_, loadErrors := s.loadFiles(s.defaultNames)
	s.getDefaults = sync.OnceValues(func() (*FileSelection, error) { return s.newSelection(s.defaultNames) })
	return append(errs, loadErrors...)
}

// isCoreFile reports whether name is a shard, an index or a config.
func (s *sideFileSet) isCoreFile(name string) bool {
	_, isPresent := slices.BinarySearchFunc(s.checkpoint.openFiles, name, func(file *File, name string) int { return strings.Compare(file.Name, name) })
	return isPresent
}

// loadFile verifies that a file can be read, and returns it without a descriptor.
func (s *sideFileSet) loadFile(name string) (*File, error) {
	if file, ok := s.loadedFiles.Load(name); ok {
		return file.(*File), nil
	}
	file, err := s.checkpoint.openFile(s.tree, name)
	if err != nil {
		return nil, err
	}
	// An LFS pointer breaks the model if it replaces a tokenizer, but not an image.
	if isPointerSized := 120 <= file.Size && file.Size <= 140; isPointerSized && (strings.HasSuffix(name, ".json") || strings.HasSuffix(name, ".model")) {
		_, err = file.readAll()
	}
	opened := file.Source
	file.Source = newLazyFile(s.tree, file)
	if err = errors.Join(err, opened.Close()); err != nil {
		return nil, err
	}
	s.loadedFiles.Store(name, file)
	return file, nil
}

func (s *sideFileSet) loadFiles(nameSet map[string]bool) ([]*File, []error) {
	names := slices.Sorted(maps.Keys(nameSet))
	files, errs := make([]*File, len(names)), make([]error, len(names))
	forEachConcurrently(len(names), func(i int) { files[i], errs[i] = s.loadFile(names[i]) })
	return files, slices.DeleteFunc(errs, func(err error) bool { return err == nil })
}

func forEachConcurrently(count int, visit func(index int)) {
	var group errgroup.Group
	workerCount := min(count, maxConcurrentOpens)
	for worker := range workerCount {
		group.Go(func() error {
			for index := worker; index < count; index += workerCount {
				visit(index)
			}
			return nil
		})
	}
	_ = group.Wait() // no worker returns an error
}

// SelectFiles returns the default side files, plus the files that match include,
// minus those that match exclude. The checkpoint must come from [Load].
func (c *Checkpoint) SelectFiles(include, exclude []filenames.Glob) (*FileSelection, error) {
	s := c.sideFiles
	if len(include)+len(exclude) == 0 {
		return s.getDefaults()
	}
	isExcluded := func(name string) bool {
		return slices.ContainsFunc(exclude, func(glob filenames.Glob) bool { return glob.Excludes(name) })
	}
	for _, glob := range exclude {
		if i := slices.IndexFunc(c.openFiles, func(file *File) bool { return glob.Excludes(file.Name) }); i >= 0 {
			return nil, fmt.Errorf("exclude %q matches %s, but only side files can be excluded; use a narrower glob", glob, c.openFiles[i].Name)
		}
	}
	names := maps.Clone(s.defaultNames)
	for _, glob := range include {
		if err := s.addMatches(names, glob, isExcluded); err != nil {
			return nil, fmt.Errorf("include %q: %w", glob, err)
		}
	}
	candidateNames := slices.Collect(maps.Keys(names))
	maps.DeleteFunc(names, func(name string, _ bool) bool { return isExcluded(name) })
	selection, err := s.newSelection(names)
	if err != nil {
		return nil, err
	}
	for _, glob := range exclude {
		// A misspelled glob would publish the file that it was meant to remove.
		if !slices.ContainsFunc(candidateNames, glob.Excludes) && !overlapsExcluded(glob, selection.Excluded) {
			return nil, fmt.Errorf("exclude %q matches no file; correct or remove it", glob)
		}
	}
	return selection, nil
}

// overlapsExcluded reports whether glob matches one of excludedNames, or can match a path below one.
func overlapsExcluded(glob filenames.Glob, excludedNames []string) bool {
	return slices.ContainsFunc(excludedNames, func(name string) bool {
		name, isDirectory := strings.CutSuffix(name, "/")
		_, canMatchBelow := glob.Includes(name)
		return glob.Excludes(name) || isDirectory && canMatchBelow
	})
}

// addMatches lists only the directories in which glob can match.
func (s *sideFileSet) addMatches(names map[string]bool, glob filenames.Glob, isExcluded func(string) bool) error {
	entryCount, hasMatch := 0, false
	err := fs.WalkDir(s.tree, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		if entryCount++; entryCount > source.MaxEntries {
			return errTooManyFiles
		}
		isMatch, canMatchBelow := glob.Includes(name)
		hasMatch = hasMatch || isMatch
		switch {
		case entry.IsDir() && (!canMatchBelow || isExcluded(name)):
			return fs.SkipDir
		case !entry.IsDir() && isMatch && !s.isCoreFile(name) && name != filenames.Provenance:
			names[name] = true
		}
		return nil
	})
	if err == nil && !hasMatch {
		return errors.New("matches no file; a glob is relative to the source directory, and only ** matches a slash")
	}
	return err
}

func (s *sideFileSet) newSelection(names map[string]bool) (*FileSelection, error) {
	sideFiles, errs := s.loadFiles(names)
	if len(errs) > 0 {
		return nil, joinSortedErrors(errs)
	}
	selection := &FileSelection{SideFiles: sideFiles, Files: slices.Concat(sideFiles, s.checkpoint.openFiles)}
	slices.SortFunc(selection.Files, compareFileNames)
	isUsed := map[string]bool{".": true}
	for _, file := range selection.Files {
		for name := file.Name; !isUsed[name]; name = path.Dir(name) {
			isUsed[name] = true
		}
	}
	_ = fs.WalkDir(s.tree, ".", func(name string, entry fs.DirEntry, err error) error { // the callback returns no error
		switch {
		case err != nil:
			selection.Excluded = append(selection.Excluded, name+"/*")
		case isUsed[name]:
		case entry.IsDir():
			selection.Excluded = append(selection.Excluded, name+"/")
			return fs.SkipDir
		default:
			selection.Excluded = append(selection.Excluded, name)
		}
		return nil
	})
	slices.Sort(selection.Excluded)
	return selection, nil
}
