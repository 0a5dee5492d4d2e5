//go:build linux

package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
)

var memoryCgroupV1Pattern = regexp.MustCompile(`(?m)^\d+:memory:(.*)$`)

// createMemoryCgroup returns the directory of a new cgroup, which the caller removes.
// In version 2 it is a child of the root, because a cgroup that contains processes
// cannot enable controllers for its children.
func createMemoryCgroup(limitBytes int64) (string, error) {
	memberships, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return "", err
	}
	parent, limitFile := "/sys/fs/cgroup", "memory.max"
	if match := memoryCgroupV1Pattern.FindSubmatch(memberships); match != nil {
		parent, limitFile = filepath.Join(parent, "memory", string(match[1])), "memory.limit_in_bytes"
	}
	directory := filepath.Join(parent, fmt.Sprint("qfs-bench-", os.Getpid()))
	if err := os.Mkdir(directory, 0o755); err != nil {
		return "", err
	}
	if err := os.WriteFile(filepath.Join(directory, limitFile), []byte(strconv.FormatInt(limitBytes, 10)), 0); err != nil {
		return "", errors.Join(err, os.Remove(directory))
	}
	return directory, nil
}

// listCgroupWrapperArgs returns the prefix of a command line that root starts, and that
// runs in cgroup as runAs.
func listCgroupWrapperArgs(cgroup string, runAs account) []string {
	args := []string{"sh", "-c", `echo $$ >"$0/cgroup.procs" && cd / && exec "$@"`, cgroup}
	if runAs == userAccount {
		args = append(args, "setpriv", fmt.Sprint("--reuid=", nobodyID), fmt.Sprint("--regid=", nobodyID), "--clear-groups")
	}
	return args
}
