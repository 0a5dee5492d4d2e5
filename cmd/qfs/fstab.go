package main

import (
	"slices"
	"strings"
)

// genericMountOptions are ignored. They are handled by mount(8), or control
// settings that are fixed in a qfs mount: ro, nodev, nosuid and noexec.
var genericMountOptions = []string{
	"", "defaults", "ro", "rw", "auto", "noauto", "user", "users", "nouser", "owner", "group", "nofail", "_netdev",
	"dev", "nodev", "suid", "nosuid", "exec", "noexec", "atime", "noatime", "relatime", "nodiratime", "default_permissions",
}

// translateFstabArgs converts "SOURCE MOUNTPOINT -o OPTIONS", which mount.fuse3
// passes for the filesystem type fuse.qfs, to the arguments of `qfs mount`. It
// returns other arguments unchanged.
func translateFstabArgs(args []string) []string {
	// A source contains a slash, and a subcommand name does not.
	if len(args) != 4 || args[2] != "-o" || !strings.Contains(args[0], "/") {
		return args
	}
	translated := []string{"mount", "--background"}
	for option := range strings.SplitSeq(args[3], ",") {
		name, value, hasValue := strings.Cut(option, "=")
		if slices.Contains(genericMountOptions, name) || strings.HasPrefix(name, "x-") {
			continue
		}
		flag := "--" + strings.ReplaceAll(name, "_", "-")
		if hasValue {
			flag += "=" + value
		}
		translated = append(translated, flag)
	}
	return append(translated, "--", args[0], args[1])
}
