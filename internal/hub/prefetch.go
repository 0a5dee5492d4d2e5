package hub

// Limits on prefetching. The unit is pages, except for maxInFlightRequests.
const (
	// maxInFlightPages is enough to saturate the network. Counting received pages
	// instead of completed requests staggers the requests, so that their round trips
	// overlap with transfers.
	maxInFlightPages    = 32 << 20 / pageSize
	maxInFlightRequests = 64
	maxUnreadPages      = 64 << 20 / pageSize
	// readAheadPages is extra capacity for the hinted pages directly after a read.
	readAheadPages = 32 << 20 / pageSize
	maxHintedPages = 4 << 30 / pageSize
	// An unread page is discarded after this many reads of other pages.
	staleAfterReads = 1 << 30 / pageSize
)

// Prefetch queues the range. Pages are requested in hint order, as reads free capacity.
func (f pagedFile) Prefetch(offset, length int64) {
	length = min(length, f.file.Size-offset)
	if offset < 0 || length <= 0 {
		return
	}
	p := f.pager
	p.mutex.Lock()
	defer p.mutex.Unlock()
	for key := (pageKey{f.file, offset / pageSize}); key.offset() < offset+length && len(p.hintQueue) < maxHintedPages; key.index++ {
		if !p.hinted[key] && p.needsRequest(key) {
			p.hinted[key] = true
			p.hintQueue = append(p.hintQueue, key)
		}
	}
	p.requestHintedPages()
}

// requestHintedPages coalesces the oldest hint with adjacent hinted pages, so that
// small tensors share a request regardless of hint order.
func (p *pager) requestHintedPages() {
	p.discardStalePages()
	for ; len(p.hintQueue) > 0; p.hintQueue = p.hintQueue[1:] {
		first, count := p.hintQueue[0], int64(1)
		if !p.hinted[first] {
			continue
		}
		if p.inFlightRequests >= maxInFlightRequests || p.inFlightPages >= maxInFlightPages || len(p.unread) >= maxUnreadPages {
			return
		}
		for count < maxPagesPerRequest && p.hinted[first.addPages(count)] {
			count++
		}
		for count < maxPagesPerRequest && p.hinted[first.addPages(-1)] {
			first, count = first.addPages(-1), count+1
		}
		p.requestPages(first, count)
	}
}

// requestHintedPagesAfter prefetches after lastRead when maxUnreadPages is
// exhausted by pages that are needed later, as when computing a tensor-wide scale
// blocks an export.
func (p *pager) requestHintedPagesAfter(lastRead pageKey) {
	if len(p.unread) >= maxUnreadPages && len(p.hinted) > 0 {
		p.requestMatchingPages(lastRead.addPages(1), lastRead.index+readAheadPages, func(key pageKey) bool {
			return p.hinted[key] && len(p.unread) < maxUnreadPages+readAheadPages
		})
	}
}

// discardStalePages releases the capacity used by pages that were prefetched but never read.
func (p *pager) discardStalePages() {
	for ; len(p.unreadQueue) > 0; p.unreadQueue = p.unreadQueue[1:] {
		oldest := p.unreadQueue[0]
		if p.unread[oldest.key] == oldest {
			if p.readCount-oldest.readCountAtRequest < staleAfterReads {
				return
			}
			delete(p.unread, oldest.key)
		}
		p.unreadQueue[0] = nil
	}
}
