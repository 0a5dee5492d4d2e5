package filenames

import (
	"fmt"
	"strings"
)

// AddToError prefixes err with a file's name, unless it is nil or already contains the name.
func AddToError(name string, err error) error {
	if err == nil || strings.Contains(err.Error(), name) {
		return err
	}
	return fmt.Errorf("%s: %w", name, err)
}
