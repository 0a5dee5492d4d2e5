package fs

import (
	"context"
	"encoding/gob"
	"errors"
	"os/exec"
	"path/filepath"
	"sync/atomic"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
)

// helperProcess is the server's handle to a process that loads pages into the page
// cache by reading the mount. The server does not write them there itself: if it is
// killed during such a write, it and its readers hang in uninterruptible sleep.
type helperProcess struct {
	mountpoint string
	device     uint64
	command    *exec.Cmd
	encoder    *gob.Encoder
	decoder    *gob.Decoder
	threadID   atomic.Uint32 // the caller ID in the helper's FUSE requests; 0 before the first
}

func startHelperProcess(mountpoint string, device uint64) (*helperProcess, error) {
	if !helperEnabled.Load() {
		return nil, errors.New("the program did not call fs.InitReadAheadHelper")
	}
	command := &exec.Cmd{
		Path: "/proc/self/exe",
		Args: []string{helperProcessName},
		Dir:  "/",
		// A separate process group does not receive Ctrl-C. The helper exits at EOF on stdin.
		SysProcAttr: &syscall.SysProcAttr{Setpgid: true},
	}
	stdin, stdinErr := command.StdinPipe()
	stdout, stdoutErr := command.StdoutPipe()
	if err := errors.Join(stdinErr, stdoutErr); err != nil {
		return nil, err
	}
	if err := command.Start(); err != nil {
		return nil, err
	}
	return &helperProcess{mountpoint: mountpoint, device: device, command: command, encoder: gob.NewEncoder(stdin), decoder: gob.NewDecoder(stdout)}, nil
}

// requestPages returns once the kernel has queued the reads of the missing pages in
// pageRange. It reports false if the helper has exited or cannot open the file.
// It is not safe for concurrent use.
func (h *helperProcess) requestPages(path string, pageRange byteRange, leavesMarkers bool) (isQueued bool) {
	if h.threadID.Load() == 0 {
		var threadID uint32
		if h.decoder.Decode(&threadID) != nil {
			return false
		}
		h.threadID.Store(threadID)
	}
	request := pageRequest{filepath.Join(h.mountpoint, path), h.device, pageRange.start, pageRange.end, leavesMarkers}
	return h.encoder.Encode(request) == nil && h.decoder.Decode(&isQueued) == nil && isQueued
}

// isCaller reports whether the helper issued the FUSE request of ctx.
func (h *helperProcess) isCaller(ctx context.Context) bool {
	caller, ok := fuse.FromContext(ctx)
	// The caller ID is 0 for a process outside the server's PID namespace.
	return ok && caller.Pid != 0 && caller.Pid == h.threadID.Load()
}

// kill waits for the helper's exit, which can require a reply to its FUSE request.
func (h *helperProcess) kill() {
	_ = h.command.Process.Kill()
	_ = h.command.Wait()
}
