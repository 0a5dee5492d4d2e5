package app

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"

	"qfs/internal/export"
	"qfs/internal/units"
)

// listTempDirectories returns the absolute paths in which a run may create its
// directory, best first. /var/tmp is usually on a disk where /tmp is in memory.
func listTempDirectories() ([]string, error) {
	tempDirectory, err := filepath.Abs(os.TempDir())
	if os.Getenv("TMPDIR") != "" {
		return []string{tempDirectory}, err
	}
	return []string{tempDirectory, "/var/tmp"}, err
}

// orderDisksFirst moves the memory-backed directories to the end.
func orderDisksFirst(directories []string) []string {
	var onDisk, inMemory []string
	for _, directory := range directories {
		if isMemoryBacked(directory) {
			inMemory = append(inMemory, directory)
		} else {
			onDisk = append(onDisk, directory)
		}
	}
	return append(onDisk, inMemory...)
}

// readMemoryBudget returns the lower of the system's available memory and the cgroup's limit.
func readMemoryBudget() uint64 {
	return min(cmp.Or(uint64(readAvailableMemory(os.DirFS("/"))), noMemoryLimit), readCgroupMemoryLimit())
}

// checkExportSpace returns an error if directory cannot store sizeBytes. A tmpfs
// can report more free space than there is memory, and its pages cannot be
// reclaimed, so half of availableMemory is reserved for the command's copy of the weights.
func checkExportSpace(directory string, sizeBytes, availableMemory uint64) error {
	if err := export.CheckFreeSpace(directory, sizeBytes); err != nil {
		return err
	}
	if isMemoryBacked(directory) && sizeBytes > availableMemory/2 {
		return fmt.Errorf("%s: not enough memory: its files are stored in memory, and the export needs %s, over half of the %s available",
			directory, units.FormatSize(sizeBytes), units.FormatSize(availableMemory))
	}
	return nil
}
