package app

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"qfs/internal/hub"
	"qfs/internal/lora"
)

// AdapterSourceError reports an adapter that was given as the source.
type AdapterSourceError struct {
	// Location is the adapter's, as it was given.
	Location string
	// BaseLocation is the source that the adapter's config names, or "BASE_MODEL".
	BaseLocation string
}

func (e *AdapterSourceError) Error() string {
	return fmt.Sprintf("%s is a PEFT or LoRA adapter, not a full model; use its base model as the source, and merge the adapter with --lora", e.Location)
}

func newAdapterSourceError(location string, tree fs.FS) error {
	base, revision := lora.ReadBaseModel(tree)
	_, statErr := os.Stat(base)
	switch {
	case base == "":
		base = "BASE_MODEL"
	case statErr == nil || filepath.IsAbs(base) || strings.HasPrefix(base, ".") || strings.HasPrefix(base, "~") || strings.Count(base, "/") > 1:
	case revision != "":
		base = hub.Scheme + base + "@" + revision
	default:
		base = hub.Scheme + base
	}
	return &AdapterSourceError{Location: location, BaseLocation: base}
}

// listAdapterFiles returns the files that the views use of each local adapter, by its location.
func (s *Source) listAdapterFiles() map[string]fs.FS {
	trees := map[string]fs.FS{}
	for _, view := range s.Views {
		for _, adapter := range view.Adapters() {
			if !isRemote(adapter.Location) {
				trees[adapter.Location] = newSubtree(adapter.Tree, adapter.FileNames)
			}
		}
	}
	return trees
}
