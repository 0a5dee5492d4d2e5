package app

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"strings"

	"qfs/internal/hub"
	"qfs/internal/paths"
	"qfs/source"
)

// fileTree contains the files of a local or remote checkpoint.
type fileTree interface {
	fs.FS
	io.Closer
}

func isRemote(location string) bool { return strings.HasPrefix(location, hub.Scheme) }

func openTree(ctx context.Context, location string) (fileTree, error) {
	if isRemote(location) {
		return hub.Open(ctx, location)
	}
	return source.Open(location)
}

// checkOutputPath returns an error if outputPath overlaps a local checkpoint in locations.
func checkOutputPath(outputPath string, locations []string) error {
	for _, location := range locations {
		if isRemote(location) {
			continue
		}
		if overlaps, err := paths.Overlap(outputPath, location); err != nil {
			return err
		} else if overlaps {
			return fmt.Errorf("%s overlaps %s, and qfs never writes into a checkpoint; choose a path outside it", outputPath, location)
		}
	}
	return nil
}
