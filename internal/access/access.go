// Package access computes the permissions of a shared mount, so that only users
// who can read the whole checkpoint can read the mount.
//
// The result is one owner, one group and a mode. The kernel enforces it, because
// only the kernel knows each reader's groups. If it cannot express the
// checkpoint's permissions exactly, the result is more restrictive.
package access

import (
	iofs "io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"qfs/fs"
	"qfs/internal/paths"
	"qfs/source"
)

const (
	readBit   = 0o4
	searchBit = 0o1

	recheckInterval = time.Second
)

// Policy contains the permissions of a mount. They are reduced when the
// checkpoint's are, but never exceed their initial value, because a path may no
// longer refer to the file being served.
type Policy struct {
	requiredBits       map[string]uint32 // by path, the permission bits that a reader needs
	privateDevices     map[uint64]bool   // accessible only to the user who mounted them
	initialPermissions fs.Permissions
	restrictedPath     string

	mutex              sync.Mutex
	currentPermissions fs.Permissions
	lastCheckTime      time.Time
}

// getPublicPermissions returns world-readable permissions, owned by the current user.
func getPublicPermissions() fs.Permissions {
	return fs.Permissions{UID: uint32(os.Geteuid()), GID: uint32(os.Getegid()), Mode: 0o644}
}

// New reads the permissions of all files in trees and of their ancestor
// directories. Each key is the directory or single shard that the tree was opened from.
func New(trees map[string]iofs.FS) (*Policy, error) {
	p := &Policy{requiredBits: map[string]uint32{}}
	for location, tree := range trees {
		if err := p.addTree(tree, location); err != nil {
			return nil, err
		}
	}
	var err error
	if p.privateDevices, err = findPrivateDevices(); err != nil {
		return nil, err
	}
	accessList := p.readAccessList()
	p.initialPermissions = choosePermissions(accessList)
	if i := slices.IndexFunc(accessList, func(access pathAccess) bool { return !access.allowsEveryone() }); i >= 0 {
		p.restrictedPath = accessList[i].path
	}
	return p, nil
}

// RestrictedPath returns the outermost path that denies access to some user, or "".
func (p *Policy) RestrictedPath() string { return p.restrictedPath }

// Permissions returns the current permissions of the mount.
func (p *Policy) Permissions() fs.Permissions {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if time.Since(p.lastCheckTime) >= recheckInterval {
		p.currentPermissions = p.initialPermissions
		p.currentPermissions.Mode &= computeMode(p.readAccessList(), p.initialPermissions.UID, p.initialPermissions.GID)
		p.lastCheckTime = time.Now()
	}
	return p.currentPermissions
}

func (p *Policy) addTree(tree iofs.FS, location string) error {
	root := location
	if info, err := os.Stat(location); err != nil {
		return err
	} else if !info.IsDir() {
		root = filepath.Dir(location)
	}
	return iofs.WalkDir(tree, ".", func(name string, entry iofs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		file, err := tree.Open(name)
		if err != nil {
			return nil // a file that cannot be opened is not served
		}
		defer file.Close()
		if local, ok := file.(source.Local); ok {
			p.requireAccess(local.Path(), readBit)
		}
		// The mount exposes the file name, and a symlink is in a different directory than its target.
		directory, err := paths.Resolve(root + "/" + path.Dir(name))
		if err == nil {
			p.requireAccess(directory, readBit|searchBit)
		}
		return err
	})
}

func (p *Policy) requireAccess(path string, bits uint32) {
	p.requiredBits[path] |= bits
	if parent := filepath.Dir(path); parent != path {
		p.requireAccess(parent, searchBit)
	}
}

func (p *Policy) readAccessList() []pathAccess {
	var accessList []pathAccess
	for _, path := range slices.Sorted(maps.Keys(p.requiredBits)) {
		accessList = append(accessList, readPathAccess(path, p.requiredBits[path], p.privateDevices))
	}
	return accessList
}

// choosePermissions selects, from the IDs in accessList, an owner and a group
// that have access to every path.
func choosePermissions(accessList []pathAccess) fs.Permissions {
	permissions := getPublicPermissions()
	var users, groups []uint32
	for _, access := range slices.Backward(accessList) {
		users = appendUnique(users, access.uid)
		groups = appendUnique(groups, access.gid)
		for _, gid := range slices.Sorted(maps.Keys(access.namedGroups)) {
			groups = appendUnique(groups, gid)
		}
	}
	// Root bypasses permission checks, so another user can be the owner.
	if i := slices.IndexFunc(users, func(uid uint32) bool { return allAllowUser(accessList, uid) }); i >= 0 && permissions.UID == 0 {
		permissions.UID = users[i]
	}
	if i := slices.IndexFunc(groups, func(gid uint32) bool { return allAllowGroup(accessList, gid) }); i >= 0 {
		permissions.GID = groups[i]
	}
	permissions.Mode = computeMode(accessList, permissions.UID, permissions.GID)
	return permissions
}

func appendUnique(ids []uint32, id uint32) []uint32 {
	if slices.Contains(ids, id) {
		return ids
	}
	return append(ids, id)
}

func computeMode(accessList []pathAccess, uid, gid uint32) (mode iofs.FileMode) {
	if int(uid) == os.Geteuid() || allAllowUser(accessList, uid) {
		mode |= 0o600
	}
	if allAllowGroup(accessList, gid) {
		mode |= 0o040
	}
	if !slices.ContainsFunc(accessList, func(access pathAccess) bool { return !access.allowsEveryone() }) {
		mode |= 0o004
	}
	return mode
}

func allAllowUser(accessList []pathAccess, uid uint32) bool {
	return !slices.ContainsFunc(accessList, func(access pathAccess) bool { return !access.allowsUser(uid) })
}

func allAllowGroup(accessList []pathAccess, gid uint32) bool {
	return !slices.ContainsFunc(accessList, func(access pathAccess) bool { return !access.allowsGroup(gid) })
}

// findPrivateDevices finds the FUSE mounts without allow_other, such as sshfs,
// which deny access to other users regardless of file modes.
func findPrivateDevices() (map[uint64]bool, error) {
	mounts, err := mountinfo.GetMounts(nil)
	devices := map[uint64]bool{}
	for _, mount := range mounts {
		baseType, _, _ := strings.Cut(mount.FSType, ".")
		if (baseType == "fuse" || baseType == "fuseblk") && !slices.Contains(strings.Split(mount.VFSOptions, ","), "allow_other") {
			devices[unix.Mkdev(uint32(mount.Major), uint32(mount.Minor))] = true
		}
	}
	return devices, err
}
