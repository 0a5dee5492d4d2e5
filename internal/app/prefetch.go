package app

import (
	"fmt"
	iofs "io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"

	"qfs/fs"
	"qfs/internal/filenames"
	"qfs/views"
)

// FirstView, as [MountOptions.PrefetchView], selects the first view in a mount
// whose root directory is that view.
const FirstView = "."

const (
	// minPrefetchWindowBytes equals the read-ahead that any sequential reader gets.
	minPrefetchWindowBytes = 16 << 20
	// maxRemoteWindowBytes limits the download for a command that reads no weights.
	maxRemoteWindowBytes = 1 << 30
)

var digitsPattern = regexp.MustCompile(`\d+`)

// enablePrefetch selects the weight files of the named view. cgroupBytes is the
// part of the cgroup's memory limit that the server does not need.
func (m *Mount) enablePrefetch(viewName string, cgroupBytes int64) error {
	view, err := m.findPrefetchView(viewName)
	if err != nil {
		return err
	}
	paths, err := listWeightFiles(view)
	if err != nil {
		return err
	}
	for i, name := range paths {
		paths[i] = path.Join(viewName, name)
	}
	availableBytes := min(cgroupBytes-readCgroupAnonymousBytes(os.DirFS("/")), readAvailableMemory(os.DirFS("/")))
	var windowBytes int64
	if isRemote(m.location) {
		// Downloads do not pass through the page cache.
		windowBytes = min(choosePrefetchWindow(view.Size(), 0, availableBytes), maxRemoteWindowBytes)
	} else {
		windowBytes = choosePrefetchWindow(view.Size(), m.sumSourceSizes(view), availableBytes)
	}
	m.fsOptions.Prefetch = fs.PrefetchOptions{Paths: paths, WindowBytes: windowBytes}
	m.fsOptions.DebugLogger.Debug("planned prefetch", "view", view.Name(), "window_bytes", windowBytes, "available_bytes", availableBytes)
	return nil
}

func (m *Mount) findPrefetchView(viewName string) (*views.View, error) {
	var names []string
	for _, view := range m.Views {
		if viewName == FirstView || viewName == view.Name() {
			return view, nil
		}
		names = append(names, view.Name())
	}
	return nil, fmt.Errorf("--prefetch %s: no such view in this mount; use one of %s, or add it with --view", viewName, strings.Join(names, ", "))
}

func (m *Mount) sumSourceSizes(view *views.View) (totalBytes int64) {
	for _, name := range view.SourceFiles() {
		if info, err := iofs.Stat(m.tree, name); err == nil {
			totalBytes += info.Size()
		}
	}
	return totalBytes
}

// listWeightFiles returns the weight files of view in the order in which loaders
// read them: by name, with numbers compared by value.
func listWeightFiles(view iofs.FS) (names []string, err error) {
	err = iofs.WalkDir(view, ".", func(name string, entry iofs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && (filenames.IsSafetensors(name) || filenames.IsGGUF(name)) {
			names = append(names, name)
		}
		return err
	})
	padNumbers := func(name string) string {
		return digitsPattern.ReplaceAllStringFunc(name, func(digits string) string { return fmt.Sprintf("%020s", digits) })
	}
	slices.SortStableFunc(names, func(a, b string) int { return strings.Compare(padNumbers(a), padNumbers(b)) })
	return names, err
}

// choosePrefetchWindow returns how many bytes of a view can wait in the page cache
// for their reader without being evicted.
func choosePrefetchWindow(viewBytes, sourceBytes, availableBytes int64) int64 {
	if viewBytes+sourceBytes <= availableBytes/4*3 {
		return viewBytes
	}
	// Unread pages are on the kernel's inactive list, which can shrink to half of the page
	// cache. Each view byte enters it twice if it is mapped, and its source bytes once.
	viewShare := float64(viewBytes) / float64(2*viewBytes+sourceBytes)
	return max(int64(float64(availableBytes/2)*viewShare), minPrefetchWindowBytes)
}
