package hub

import (
	"context"
	"fmt"
	"io"
	"sync"
	"time"

	"qfs/cache"
)

const (
	// Pages are small, so that reading a header or tensor downloads few adjacent
	// bytes. One request covers a contiguous range of pages.
	pageSize           = 32 << 10
	maxPagesPerRequest = 2 << 20 / pageSize

	// pageCacheBytes is the capacity of the LRU cache of pages already read. It serves
	// adjacent tensors and a second pass over the same tensor.
	pageCacheBytes = 96 << 20

	errorCacheTTL = time.Second
)

type pageKey struct {
	file  *download
	index int64
}

func (k pageKey) offset() int64 { return k.index * pageSize }
func (k pageKey) size() int     { return int(min(pageSize, k.file.Size-k.offset())) }
func (k pageKey) addPages(pages int64) pageKey {
	return pageKey{k.file, k.index + pages}
}

// pendingPage is a page that has been requested but not yet read.
type pendingPage struct {
	key      pageKey
	done     chan struct{} // closed once buffer or err is set
	buffer   *cache.Buffer
	err      error
	failedAt time.Time
	// readCountAtRequest is pager.readCount at the time of the request.
	readCountAtRequest int64
}

// pager converts the reads and prefetch hints for all files of a repository into
// range requests.
//
// A page is hinted, then unread (in flight or received), then cached. It is in
// only one state at a time, so no byte is requested twice. Unread pages are stored
// outside the LRU cache, where reading one would evict the next.
type pager struct {
	ctx          context.Context
	pageCache    *cache.Cache[pageKey]
	requestGroup sync.WaitGroup

	mutex            sync.Mutex
	hinted           map[pageKey]bool
	hintQueue        []pageKey // FIFO; may contain keys that are no longer in hinted
	unread           map[pageKey]*pendingPage
	unreadQueue      []*pendingPage // FIFO; may contain pages that are no longer in unread
	inFlightRequests int
	inFlightPages    int // requested pages that have not been received
	readCount        int64
}

func newPager(ctx context.Context) *pager {
	return &pager{ctx: ctx, pageCache: cache.New[pageKey](pageCacheBytes), hinted: map[pageKey]bool{}, unread: map[pageKey]*pendingPage{}}
}

// waitForRequests blocks until all requests have finished. The context must be canceled first.
func (p *pager) waitForRequests() {
	// A goroutine that locked the mutex before the cancellation may still start a request.
	p.mutex.Lock()
	clear(p.hinted)
	p.mutex.Unlock()
	p.requestGroup.Wait()
}

// pagedFile reads one file through the pager.
type pagedFile struct {
	pager *pager
	file  *download
}

// ReadAt requires the range to be within the file.
func (f pagedFile) ReadAt(buffer []byte, offset int64) (n int, err error) {
	key, lastIndex := pageKey{f.file, offset / pageSize}, (offset+int64(len(buffer))-1)/pageSize
	if len(buffer) > 0 {
		f.pager.mutex.Lock()
		f.pager.requestMatchingPages(key, lastIndex, f.pager.needsRequest)
		f.pager.requestHintedPagesAfter(pageKey{f.file, lastIndex})
		f.pager.mutex.Unlock()
	}
	for ; n < len(buffer) && err == nil; key.index++ {
		err = f.pager.pageCache.Use(key, key.size(),
			func(destination []byte) error { return f.pager.consumePage(key, lastIndex, destination) },
			func(content []byte) { n += copy(buffer[n:], content[offset+int64(n)-key.offset():]) })
	}
	return n, err
}

// consumePage waits for a page and copies it to destination. The LRU cache calls
// it once for all concurrent readers.
func (p *pager) consumePage(key pageKey, lastIndex int64, destination []byte) error {
	p.mutex.Lock()
	if p.unread[key] == nil { // The page was evicted after ReadAt started.
		p.requestPages(key, 1)
		p.requestMatchingPages(key.addPages(1), lastIndex, p.needsRequest)
	}
	pending := p.unread[key]
	delete(p.unread, key)
	p.readCount++
	p.requestHintedPages()
	p.mutex.Unlock()

	<-pending.done
	if pending.err == nil {
		copy(destination, pending.buffer.Bytes)
		pending.buffer.Release()
		pending.buffer = nil // unreadQueue may reference the page for a long time.
	}
	return pending.err
}

// needsRequest reports whether the page is absent, or failed more than
// errorCacheTTL ago. Errors are cached so that readers waiting on a failed request
// do not each repeat its retries.
func (p *pager) needsRequest(key pageKey) bool {
	if unread := p.unread[key]; unread != nil {
		return unread.err != nil && time.Since(unread.failedAt) > errorCacheTTL
	}
	return !p.pageCache.Touch(key)
}

// requestMatchingPages immediately requests the pages from key to lastIndex that
// satisfy shouldRequest, bypassing hintQueue.
func (p *pager) requestMatchingPages(key pageKey, lastIndex int64, shouldRequest func(pageKey) bool) {
	for key.index <= lastIndex {
		var count int64
		for count < maxPagesPerRequest && key.index+count <= lastIndex && shouldRequest(key.addPages(count)) {
			count++
		}
		if count > 0 {
			p.requestPages(key, count)
		}
		key.index += max(count, 1)
	}
}

func (p *pager) requestPages(first pageKey, count int64) {
	pages := make([]*pendingPage, count)
	for i := range pages {
		key := first.addPages(int64(i))
		pages[i] = &pendingPage{key: key, done: make(chan struct{}), readCountAtRequest: p.readCount}
		p.unread[key] = pages[i]
		delete(p.hinted, key)
	}
	p.unreadQueue = append(p.unreadQueue, pages...)
	p.inFlightRequests++
	p.inFlightPages += len(pages)
	if err := p.ctx.Err(); err != nil {
		p.finishRequest(pages, err)
		return
	}
	p.requestGroup.Go(func() { p.fetchPages(pages) })
}

// fetchPages publishes each page as it is received, without waiting for the whole response.
func (p *pager) fetchPages(pages []*pendingPage) {
	first, last := pages[0].key, pages[len(pages)-1].key
	err := first.file.fetchRange(p.ctx, first.offset(), last.offset()+int64(last.size()), func(body io.Reader) (int, error) {
		buffer := cache.NewBuffer(pages[0].key.size())
		n, err := io.ReadFull(body, buffer.Bytes)
		if err != nil {
			buffer.Release()
			return 0, fmt.Errorf("truncated response body (%s)", err.Error())
		}
		pages[0].buffer = buffer
		close(pages[0].done)
		pages = pages[1:]
		p.mutex.Lock()
		defer p.mutex.Unlock()
		p.inFlightPages--
		p.requestHintedPages()
		return n, nil
	})
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.finishRequest(pages, err)
	p.requestHintedPages()
}

// finishRequest updates the in-flight counters and sets err on the pages not received.
func (p *pager) finishRequest(remainingPages []*pendingPage, err error) {
	p.inFlightRequests--
	p.inFlightPages -= len(remainingPages)
	for _, failed := range remainingPages {
		failed.err, failed.failedAt = err, time.Now()
		close(failed.done)
	}
	if err != nil {
		clear(p.hinted)
	}
}
