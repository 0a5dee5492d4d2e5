package app

import (
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
)

// readAvailableMemory returns the bytes that the system can use for the page cache
// without swapping, or 0 if that is unknown. root is the root directory.
func readAvailableMemory(root fs.FS) int64 {
	kibibytes, _ := readCounter(root, "proc/meminfo", "MemAvailable:")
	return kibibytes << 10
}

// readCgroupAnonymousBytes returns the memory of this process's cgroup that the page
// cache cannot replace, or 0 if that is unknown.
func readCgroupAnonymousBytes(root fs.FS) int64 {
	memberships, _ := fs.ReadFile(root, "proc/self/cgroup")
	for line := range strings.Lines(string(memberships)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(fields) < 3 {
			continue
		}
		hierarchy, anonymousKey := "sys/fs/cgroup", "anon"
		if slices.Contains(strings.Split(fields[1], ","), "memory") { // version 1
			hierarchy, anonymousKey = "sys/fs/cgroup/memory", "rss"
		} else if fields[1] != "" {
			continue
		}
		statPath := path.Join(hierarchy, fields[2], "memory.stat")
		if anonymousBytes, ok := readCounter(root, statPath, anonymousKey); ok {
			sharedBytes, _ := readCounter(root, statPath, "shmem")
			return anonymousBytes + sharedBytes
		}
	}
	return 0
}

// readCounter returns the number that follows key at the start of a line of a file.
func readCounter(root fs.FS, name, key string) (value int64, ok bool) {
	text, _ := fs.ReadFile(root, name)
	_, rest, _ := strings.Cut("\n"+string(text), "\n"+key+" ")
	_, err := fmt.Sscan(rest, &value)
	return value, err == nil
}
