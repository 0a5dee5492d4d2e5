package app

import "syscall"

// newChildAttributes sends SIGTERM to the child if qfs is killed, because a mount is then stale and signals are no longer forwarded.
func newChildAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
}
