//go:build !linux

package app

import "syscall"

func newChildAttributes() *syscall.SysProcAttr { return nil }
