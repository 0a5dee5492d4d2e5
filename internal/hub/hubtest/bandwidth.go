package hubtest

import (
	"net/http"
	"sync"
	"time"
)

// bandwidthLimiter limits the combined rate of all transfers. It allows a burst of
// only 2 ms, to compensate for timer latency.
type bandwidthLimiter struct {
	bytesPerSecond int64
	mutex          sync.Mutex
	nextAvailable  time.Time
}

func (l *bandwidthLimiter) waitForTransfer(byteCount int) {
	if l.bytesPerSecond == 0 {
		return
	}
	l.mutex.Lock()
	if earliest := time.Now().Add(-2 * time.Millisecond); l.nextAvailable.Before(earliest) {
		l.nextAvailable = earliest
	}
	l.nextAvailable = l.nextAvailable.Add(time.Duration(int64(byteCount) * int64(time.Second) / l.bytesPerSecond))
	completionTime := l.nextAvailable
	l.mutex.Unlock()
	time.Sleep(time.Until(completionTime))
}

type meteredWriter struct {
	http.ResponseWriter
	server *Server
}

func (w meteredWriter) Write(p []byte) (int, error) {
	w.server.limiter.waitForTransfer(len(p))
	w.server.FileBytes.Add(int64(len(p)))
	return w.ResponseWriter.Write(p)
}

func (w meteredWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
