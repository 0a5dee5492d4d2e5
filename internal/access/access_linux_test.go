package access

import (
	"encoding/binary"
	"errors"
	iofs "io/fs"
	"os"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"qfs/source"
)

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// createPublicSnapshot creates a world-readable Hub cache snapshot.
func createPublicSnapshot(t *testing.T) (root string) {
	t.Helper()
	root, err := os.MkdirTemp("/tmp", "access") //nolint:usetesting // TMPDIR may be private.
	requireNoError(t, err)
	t.Cleanup(func() { requireNoError(t, os.RemoveAll(root)) })
	requireNoError(t, os.MkdirAll(root+"/snapshots/main", 0o755))
	requireNoError(t, os.Mkdir(root+"/blobs", 0o755))
	requireNoError(t, os.WriteFile(root+"/blobs/1", nil, 0o644))
	requireNoError(t, os.Symlink("../../blobs/1", root+"/snapshots/main/model.safetensors"))
	for name, mode := range map[string]iofs.FileMode{".": 0o755, "snapshots": 0o755, "snapshots/main": 0o755, "blobs": 0o755, "blobs/1": 0o644} {
		requireNoError(t, os.Chmod(filepath.Join(root, name), mode))
	}
	return root
}

func loadPolicy(t *testing.T, root string) *Policy {
	t.Helper()
	directory, err := source.Open(root + "/snapshots/main")
	requireNoError(t, err)
	defer directory.Close()
	policy, err := New(map[string]iofs.FS{root + "/snapshots/main": directory})
	requireNoError(t, err)
	return policy
}

func TestEveryAncestorDirectoryRestrictsAccess(t *testing.T) {
	for _, test := range []struct {
		path           string
		mode, expected iofs.FileMode
	}{
		{".", 0o711, 0o644},
		{".", 0o744, 0o600},
		{".", 0o750, 0o640},
		{"snapshots/main", 0o711, 0o600},
		{"blobs", 0o700, 0o600},
		{"blobs/1", 0o640, 0o640},
		{"blobs/1", 0o604, 0o600},
	} {
		root := createPublicSnapshot(t)
		changedPath := filepath.Join(root, test.path)
		requireNoError(t, os.Chmod(changedPath, test.mode))
		policy := loadPolicy(t, root)
		if actual := policy.Permissions().Mode; actual != test.expected {
			t.Errorf("%s with mode %o: got %o, expected %o", test.path, test.mode, actual, test.expected)
		}
		if actual := policy.RestrictedPath(); test.expected != 0o644 && actual != changedPath {
			t.Errorf("%s with mode %o: the restricted path is %q", test.path, test.mode, actual)
		}
	}
}

func TestPOSIXACLsRestrictAccess(t *testing.T) {
	type aclEntry struct {
		Tag, Bits uint16
		ID        uint32
	}
	owner, mask := aclEntry{0x01, 6, 0}, aclEntry{0x10, 4, 0}
	for name, test := range map[string]struct {
		acl               []aclEntry
		expected          iofs.FileMode
		expectsNamedGroup bool
	}{
		"named user is denied":       {[]aclEntry{owner, {0x02, 0, 4321}, {0x04, 4, 0}, mask, {0x20, 4, 0}}, 0o600, false},
		"named group is denied":      {[]aclEntry{owner, {0x04, 4, 0}, {0x08, 0, 4321}, mask, {0x20, 4, 0}}, 0o640, false},
		"group bits are only a mask": {[]aclEntry{owner, {0x02, 4, 4321}, {0x04, 0, 0}, mask, {0x20, 0, 0}}, 0o600, false},
		"named group is allowed":     {[]aclEntry{owner, {0x04, 0, 0}, {0x08, 4, 4321}, mask, {0x20, 0, 0}}, 0o640, true},
	} {
		t.Run(name, func(t *testing.T) {
			root := createPublicSnapshot(t)
			value, err := binary.Append([]byte{2, 0, 0, 0}, binary.LittleEndian, test.acl)
			requireNoError(t, err)
			if err := unix.Setxattr(root+"/blobs/1", "system.posix_acl_access", value, 0); errors.Is(err, unix.ENOTSUP) && os.Getenv("CI") == "" {
				t.Skip("/tmp does not support POSIX ACLs")
			} else {
				requireNoError(t, err)
			}
			if actual := loadPolicy(t, root).Permissions(); actual.Mode != test.expected || (actual.GID == 4321) != test.expectsNamedGroup {
				t.Errorf("got %+v, expected mode %o", actual, test.expected)
			}
		})
	}
}

func TestPermissionsNeverExceedTheirInitialValue(t *testing.T) {
	root := createPublicSnapshot(t)
	requireNoError(t, os.Chmod(root+"/blobs/1", 0o640))
	policy := loadPolicy(t, root)
	for _, step := range []struct{ mode, expected iofs.FileMode }{{0o644, 0o640}, {0o600, 0o600}, {0o640, 0o640}} {
		requireNoError(t, os.Chmod(root+"/blobs/1", step.mode))
		policy.lastCheckTime = time.Time{}
		if actual := policy.Permissions().Mode; actual != step.expected {
			t.Errorf("after chmod %o: got %o, expected %o", step.mode, actual, step.expected)
		}
	}
}

func TestPrivateFilesystemDeniesAccess(t *testing.T) {
	root := createPublicSnapshot(t)
	var stat unix.Stat_t
	requireNoError(t, unix.Stat(root, &stat))
	if !readPathAccess(root, searchBit, nil).allowsEveryone() || readPathAccess(root, searchBit, map[uint64]bool{stat.Dev: true}).allowsGroup(stat.Gid) {
		t.Error("expected access to be denied only if the device is private")
	}
}

func TestNFS4DenyEntriesAreDetected(t *testing.T) {
	const allowEveryone = "\x00\x00\x00\x00" + "\x00\x00\x00\x00" + "\x00\x00\x00\x21" + "\x00\x00\x00\x09EVERYONE@\x00\x00\x00"
	for mask, expected := range map[string]bool{"\x01": true, "\x02": false} {
		denyEntry := "\x00\x00\x00\x01" + "\x00\x00\x00\x00" + "\x00\x00\x00" + mask + "\x00\x00\x00\x044321"
		if actual := hasNFS4DenyEntry([]byte("\x00\x00\x00\x02"+allowEveryone+denyEntry), readBit); actual != expected {
			t.Errorf("a deny entry for %q: got %v", mask, actual)
		}
	}
}
