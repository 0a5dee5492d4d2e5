package app

import (
	"slices"
	"strings"
	"testing"
)

func TestExportToTmpfsIsLimitedByMemory(t *testing.T) {
	const tmpfsDirectory, otherDirectory = "/dev/shm", "/proc"
	if !isMemoryBacked(tmpfsDirectory) {
		t.Skip(tmpfsDirectory, "is not a tmpfs")
	}
	if err := checkExportSpace(tmpfsDirectory, 1000, 2000); err != nil {
		t.Errorf("half of the memory: %v", err)
	}
	if err := checkExportSpace(tmpfsDirectory, 1001, 2000); err == nil || !strings.Contains(err.Error(), "not enough memory") {
		t.Errorf("over half of the memory: got %v", err)
	}
	if err := checkExportSpace(otherDirectory, 1001, 2000); err != nil {
		t.Errorf("not a tmpfs: %v", err)
	}
	if actual := orderDisksFirst([]string{tmpfsDirectory, otherDirectory}); !slices.Equal(actual, []string{otherDirectory, tmpfsDirectory}) {
		t.Errorf("the order is %v", actual)
	}
}
