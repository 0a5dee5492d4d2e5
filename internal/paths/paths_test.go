package paths

import (
	"errors"
	"os"
	"syscall"
	"testing"

	"github.com/moby/sys/mountinfo"
)

func TestOverlap(t *testing.T) {
	t.Chdir(t.TempDir())
	if err := errors.Join(
		os.MkdirAll("model/sub", 0o750),
		os.WriteFile("model/one.safetensors", nil, 0o600),
		os.Symlink("model/sub", "link"),
		os.Symlink("model/later", "dangling"),
		os.Symlink("missing/../loop", "loop"),
	); err != nil {
		t.Fatal(err)
	}
	for _, test := range []struct {
		a, b     string
		expected bool
	}{
		{"model", "model/", true},
		{"model", ".", true},
		{"model", "/", true},
		{"model", "model/not/yet", true},
		{"model", "link/new", true},
		{"model", "link/../new", true},
		{"model", "missing/../link/new", true},
		{"model", "dangling/new", true},
		{"not/yet", "not", true},
		{"model", "model-fp8", false},
		{"model", "model/../out", false},
		{"model/one.safetensors", "model/out", false},
	} {
		for _, pair := range [][2]string{{test.a, test.b}, {test.b, test.a}} {
			if actual, err := Overlap(pair[0], pair[1]); actual != test.expected || err != nil {
				t.Errorf("Overlap(%q, %q) = %v, %v; expected %v", pair[0], pair[1], actual, err, test.expected)
			}
		}
	}
	if _, err := Overlap("model", "loop"); !errors.Is(err, syscall.ELOOP) {
		t.Errorf("Overlap with a symlink loop returned %v, expected ELOOP", err)
	}
}

func TestOverlapThroughBindMounts(t *testing.T) {
	mounts := []*mountinfo.Info{
		{Major: 8, Root: "/", Mountpoint: "/"},
		{Major: 8, Root: "/data/model/sub", Mountpoint: "/mnt/inner"},
		{Major: 8, Root: "/data", Mountpoint: "/mnt/outer"},
		{Major: 9, Root: "/data/model", Mountpoint: "/mnt/other-disk"},
	}
	for path, expected := range map[string]bool{
		"/mnt/inner/out":       true,
		"/mnt/outer":           true,
		"/mnt/outer/model/out": true,
		"/mnt/outer/out":       false,
		"/mnt/other-disk":      false,
	} {
		if actual := isNestedOnDevice(mounts, "/data/model", path); actual != expected {
			t.Errorf("%s overlaps /data/model: %v, expected %v", path, actual, expected)
		}
	}
}
