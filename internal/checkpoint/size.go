package checkpoint

import (
	"io/fs"

	"qfs/internal/filenames"
)

// ComputeTotalSize returns the size in bytes of the files that a view would use, plus
// qfs.json, so that an export has the same size as its view.
func (c *Checkpoint) ComputeTotalSize() (size int64, err error) {
	selection, err := c.SelectFiles(nil, nil)
	if err != nil {
		return 0, err
	}
	for _, file := range selection.Files {
		size += file.Size
	}
	if info, err := fs.Stat(c.sideFiles.tree, filenames.Provenance); err == nil {
		size += info.Size()
	}
	return size, nil
}
