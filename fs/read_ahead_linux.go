package fs

import "context"

const maxQueuedReadAheads = 256

// readAheadHelper loads pages ahead of each stream, further than the kernel's
// read-ahead. The methods of a nil helper are no-ops.
type readAheadHelper struct {
	process *helperProcess
	queue   chan fileRange
}

// fileRange is a byte range of a file in the tree.
type fileRange struct {
	path string
	byteRange
}

func startReadAheadHelper(mountpoint string, device uint64) (*readAheadHelper, error) {
	process, err := startHelperProcess(mountpoint, device)
	if err != nil {
		return nil, err
	}
	h := &readAheadHelper{process, make(chan fileRange, maxQueuedReadAheads)}
	go func() {
		for next := range h.queue {
			process.requestPages(next.path, next.byteRange, true) // After a failure, reads are only slower.
		}
	}()
	return h, nil
}

// enqueueRange drops the range if the queue is full. Blocking could deadlock,
// because the helper may be waiting for the caller's FUSE reply.
func (h *readAheadHelper) enqueueRange(next fileRange) {
	if h == nil {
		return
	}
	select {
	case h.queue <- next:
	default:
	}
}

func (h *readAheadHelper) isCaller(ctx context.Context) bool {
	return h != nil && h.process.isCaller(ctx)
}

// stop kills the helper. Call it only after the last FUSE request has been served.
func (h *readAheadHelper) stop() {
	if h != nil {
		close(h.queue)
		h.process.kill()
	}
}
