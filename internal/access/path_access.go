package access

import (
	"encoding/binary"
	"errors"

	"golang.org/x/sys/unix"
)

// pathAccess records who has the required permission bits on a file or
// directory. The zero value denies access to everyone.
type pathAccess struct {
	path                                     string
	uid, gid                                 uint32
	ownerAllowed, groupAllowed, otherAllowed bool
	namedUsers, namedGroups                  map[uint32]bool // the named entries of an ACL
}

// readPathAccess determines who has all of bits on path. On any error it denies access.
func readPathAccess(path string, bits uint32, privateDevices map[uint64]bool) pathAccess {
	var stat unix.Stat_t
	statErr := unix.Lstat(path, &stat)
	posixACL, posixErr := readXattr(path, "system.posix_acl_access")
	nfs4ACL, nfs4Err := readXattr(path, "system.nfs4_acl")
	mode, device := uint32(stat.Mode), uint64(stat.Dev) //nolint:unconvert // Narrower on macOS.
	if errors.Join(statErr, posixErr, nfs4Err) != nil || mode&unix.S_IFMT == unix.S_IFLNK ||
		privateDevices[device] || hasNFS4DenyEntry(nfs4ACL, bits) {
		return pathAccess{path: path}
	}
	a := pathAccess{
		path: path, uid: stat.Uid, gid: stat.Gid,
		ownerAllowed: mode>>6&bits == bits, groupAllowed: mode>>3&bits == bits, otherAllowed: mode&bits == bits,
	}
	a.applyACL(posixACL, bits)
	return a
}

// readXattr returns an extended attribute, or nil if the file has none.
func readXattr(path, name string) ([]byte, error) {
	size, err := unix.Lgetxattr(path, name, nil)
	if errors.Is(err, unix.ENODATA) || errors.Is(err, unix.ENOTSUP) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	value := make([]byte, size)
	if size, err = unix.Lgetxattr(path, name, value); err != nil || size > len(value) {
		return nil, errors.Join(err, unix.ERANGE)
	}
	return value[:size], nil
}

// applyACL reads a POSIX ACL, as in linux/posix_acl_xattr.h. With one, the
// mode's group bits are a mask over the group and the named entries.
func (a *pathAccess) applyACL(acl []byte, bits uint32) {
	const (
		headerSize, entrySize             = 4, 8
		tagUser, tagOwningGroup, tagGroup = 0x02, 0x04, 0x08
	)
	mask := a.groupAllowed
	a.namedUsers, a.namedGroups = map[uint32]bool{}, map[uint32]bool{}
	for offset := headerSize; offset+entrySize <= len(acl); offset += entrySize {
		granted := mask && uint32(binary.LittleEndian.Uint16(acl[offset+2:]))&bits == bits
		id := binary.LittleEndian.Uint32(acl[offset+4:])
		switch binary.LittleEndian.Uint16(acl[offset:]) {
		case tagUser:
			a.namedUsers[id] = granted
		case tagOwningGroup:
			a.groupAllowed = granted
		case tagGroup:
			a.namedGroups[id] = granted
		}
	}
}

// hasNFS4DenyEntry reports whether an NFSv4 ACL (RFC 7530, section 6.2.1) denies
// any of bits to any user. The file mode does not reflect deny entries.
func hasNFS4DenyEntry(acl []byte, bits uint32) bool {
	const (
		headerSize, entrySize = 4, 16
		denyType              = 1
		readData, execute     = 0x01, 0x20
	)
	var requiredMask uint32
	if bits&readBit != 0 {
		requiredMask |= readData
	}
	if bits&searchBit != 0 {
		requiredMask |= execute
	}
	for offset := headerSize; offset+entrySize <= len(acl); {
		if binary.BigEndian.Uint32(acl[offset:]) == denyType && binary.BigEndian.Uint32(acl[offset+8:])&requiredMask != 0 {
			return true
		}
		nameLength := int(binary.BigEndian.Uint32(acl[offset+12:]))
		offset += entrySize + (nameLength+3)&^3
	}
	return false
}

func (a pathAccess) allowsEveryone() bool {
	return a.ownerAllowed && a.groupAllowed && a.otherAllowed && areAllGranted(a.namedUsers) && areAllGranted(a.namedGroups)
}

// allowsUser reports whether uid has access regardless of its group memberships.
func (a pathAccess) allowsUser(uid uint32) bool {
	if uid == a.uid {
		return a.ownerAllowed
	}
	if granted, hasEntry := a.namedUsers[uid]; hasEntry {
		return granted
	}
	return a.groupAllowed && a.otherAllowed && areAllGranted(a.namedGroups)
}

// allowsGroup reports whether every member of gid has access. One group entry
// that grants it is sufficient, but named user entries take precedence.
func (a pathAccess) allowsGroup(gid uint32) bool {
	return a.allowsEveryone() || (gid == a.gid && a.groupAllowed || a.namedGroups[gid]) && a.ownerAllowed && areAllGranted(a.namedUsers)
}

func areAllGranted(entries map[uint32]bool) bool {
	for _, granted := range entries {
		if !granted {
			return false
		}
	}
	return true
}
