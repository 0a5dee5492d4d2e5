package fs

import (
	"context"
	iofs "io/fs"
	"runtime"
	"sync"
	"time"

	"qfs/source"
)

const (
	// prefetchBatchBytes is the size of one request to the helper.
	prefetchBatchBytes = 4 << 20
	// prefetchStopTimeout limits how long a stalled source can delay an unmount.
	prefetchStopTimeout = time.Second
)

// prefetcher loads [Options.Prefetch] into the page cache through its own helper
// process. A demand read is any read that this helper did not issue.
type prefetcher struct {
	server     *Server
	helper     *helperProcess
	killHelper func()
	done       chan struct{}

	mutex        sync.Mutex
	stateChanged sync.Cond
	window       *prefetchWindow
	isStopped    bool
	// The numbers of reads in progress.
	demandReadCount, prefetchReadCount int
}

func (s *Server) startPrefetcher(mountpoint string) (*prefetcher, error) {
	var files []fileRange
	for _, path := range s.options.Prefetch.Paths {
		info, err := iofs.Stat(s.tree, path)
		if err != nil {
			return nil, err
		}
		files = append(files, fileRange{path, byteRange{0, info.Size()}})
	}
	helper, err := startHelperProcess(mountpoint, getDeviceNumber(s.mountInfo))
	if err != nil {
		return nil, err
	}
	p := &prefetcher{server: s, helper: helper, killHelper: sync.OnceFunc(helper.kill), done: make(chan struct{})}
	p.window = newPrefetchWindow(files, s.options.Prefetch.WindowBytes)
	p.stateChanged.L = &p.mutex
	go p.prefetchFiles()
	return p, nil
}

func (p *prefetcher) prefetchFiles() {
	defer close(p.done)
	defer p.killHelper()
	startTime, requestedBytes := time.Now(), int64(0)
	for next, ok := p.waitForRange(); ok && p.prefetchRange(next); next, ok = p.waitForRange() {
		requestedBytes += next.length()
	}
	p.server.options.DebugLogger.Debug("prefetch ended", "bytes", requestedBytes, "duration", time.Since(startTime))
}

// prefetchRange reports whether the prefetch can continue.
func (p *prefetcher) prefetchRange(next fileRange) bool {
	content, err := source.OpenFile(p.server.tree, next.path)
	if err != nil {
		return false // A reader of the file gets the error.
	}
	defer content.Close()
	hintEnd := next.start
	for start := next.start; start < next.end; start += prefetchBatchBytes {
		if !p.waitForIdleCore() {
			return false
		}
		// The hints keep a cold disk or the Hub connections saturated.
		hintStart := hintEnd
		hintEnd = min(start+maxWindowBytes, next.end)
		source.Prefetch(content, hintStart, hintEnd-hintStart)
		if !p.helper.requestPages(next.path, byteRange{start, min(start+prefetchBatchBytes, next.end)}, false) {
			return false
		}
	}
	return true
}

// waitForRange blocks while the window is full. It returns false at the end of the prefetch.
func (p *prefetcher) waitForRange() (fileRange, bool) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	for !p.isStopped {
		if next, ok := p.window.takeRange(); ok || p.window.isFinished() {
			return next, ok
		}
		p.stateChanged.Wait()
	}
	return fileRange{}, false
}

// waitForIdleCore blocks during demand reads, and keeps the kernel's queue short,
// because they wait in the same queue. It returns false if the prefetch is stopped.
func (p *prefetcher) waitForIdleCore() bool {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	for !p.isStopped && (p.demandReadCount > 0 || p.prefetchReadCount > runtime.GOMAXPROCS(0)) {
		p.stateChanged.Wait()
	}
	return !p.isStopped
}

func (p *prefetcher) beginRead(readRange fileRange, isDemand, isDirect bool) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if !isDemand {
		p.prefetchReadCount++
		return
	}
	p.demandReadCount++
	p.window.recordRead(readRange)
	if isDirect && p.window.segmentsByPath[readRange.path] != nil {
		p.isStopped = true
	}
}

func (p *prefetcher) endRead(isDemand bool) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if isDemand {
		p.demandReadCount--
	} else {
		p.prefetchReadCount--
	}
	p.stateChanged.Signal()
}

func (p *prefetcher) isCaller(ctx context.Context) bool { return p != nil && p.helper.isCaller(ctx) }

// stop ends the prefetch, and returns a channel that is closed once its helper has
// exited and it no longer uses the tree. A stalled source can delay both.
func (p *prefetcher) stop() <-chan struct{} {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.isStopped = true
	p.stateChanged.Signal()
	go p.killHelper()
	return p.done
}
