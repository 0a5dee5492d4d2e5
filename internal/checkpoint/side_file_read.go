package checkpoint

import (
	"fmt"
	"io/fs"

	"github.com/dustin/go-humanize"

	"qfs/internal/filenames"
)

// ReadSideFile returns one of the default side files and its content. If there is no
// such file, the error is [fs.ErrNotExist]. The checkpoint must come from [Load].
func (c *Checkpoint) ReadSideFile(name string, maxBytes int64) (*File, []byte, error) {
	if !c.sideFiles.defaultNames[name] {
		return nil, nil, filenames.AddToError(name, fs.ErrNotExist)
	}
	file, err := c.sideFiles.loadFile(name)
	if err != nil {
		return nil, nil, err
	}
	if file.Size > maxBytes {
		return nil, nil, fmt.Errorf("%s: larger than the limit of %s", name, humanize.IBytes(uint64(maxBytes)))
	}
	content, err := file.readAll()
	return file, content, err
}
