package app

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"path/filepath"
	"regexp"
	"strings"

	"qfs/internal/hub"
	"qfs/views"
)

// maxNamePartBytes keeps a name of two parts under NAME_MAX.
const maxNamePartBytes = 100

var (
	// hubCachePattern captures the repository name and the path within a snapshot.
	hubCachePattern = regexp.MustCompile(`/models--(?:[^/]+--)?([^/]+)/snapshots/[^/]+(/.*)?$`)
	// unsafeNamePattern matches what would need quoting where {} is in a shell script or in JSON.
	unsafeNamePattern = regexp.MustCompile(`[^\pL\pN._-]+`)
)

// formatRunName returns the base name of a run's view directory, as MODEL-VIEW.
func formatRunName(location, viewName string) string {
	return sanitizeName(getModelName(location), "model") + "-" + sanitizeName(viewName, "view")
}

// hashRunName returns the name of the view directory's parent, which is the mountpoint.
// It differs between models and views, so that unrelated runs do not affect a path. It also
// differs between fine-tunes, because tools use a model's path as the key of cached results.
func hashRunName(name string, adapters []views.Adapter) string {
	key := []byte(name)
	for _, adapter := range adapters {
		key = fmt.Appendf(key, "\n%s:%g", adapter.Digest, adapter.Scale)
	}
	return fmt.Sprintf("%08x", crc32.ChecksumIEEE(key))
}

// getModelName omits revisions, so that the name survives an update of the model.
func getModelName(location string) string {
	if isRemote(location) {
		repository, _, _ := strings.Cut(strings.TrimPrefix(location, hub.Scheme), "@")
		return filepath.Base(repository)
	}
	path, err := filepath.Abs(location)
	if err != nil {
		path = location
	}
	path = strings.TrimSuffix(strings.TrimSuffix(path, "/model.safetensors"), ".safetensors")
	if match := hubCachePattern.FindStringSubmatch(path); match != nil {
		return match[1] + match[2]
	}
	return filepath.Base(path)
}

// sanitizeName never returns a leading dot, which would hide the directory.
func sanitizeName(name, defaultName string) string {
	name = unsafeNamePattern.ReplaceAllString(name, "-")
	name = strings.ToValidUTF8(name[:min(len(name), maxNamePartBytes)], "")
	return cmp.Or(strings.Trim(name, ".-"), defaultName)
}
