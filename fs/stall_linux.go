package fs

import (
	"sync"
	"time"
)

// stallTimeout is how long a file's pending reads may make no progress before that is logged.
const stallTimeout = 10 * time.Second

// stallState has one timer per file, so that a read allocates none.
type stallState struct {
	mutex        sync.Mutex
	pendingCount int
	timer        *time.Timer
	lastLogTime  time.Time
}

// addPendingReads records the start of a read with a delta of 1, and its end with -1.
func (f *fileNode) addPendingReads(delta int) {
	s := &f.stall
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.pendingCount += delta
	switch {
	case s.timer == nil:
		s.timer = time.AfterFunc(stallTimeout, f.logStall)
	case s.pendingCount == 0:
		s.timer.Stop()
	case delta < 0 || s.pendingCount == 1:
		s.timer.Reset(stallTimeout)
	}
}

func (f *fileNode) logStall() {
	f.logRateLimited(&f.stall.lastLogTime, "a read of "+f.path+" has been blocked for "+stallTimeout.String()+"; check the source's storage or network")
}
