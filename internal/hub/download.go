package hub

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"
)

// maxSizeWithoutRange is the maximum size of a file from a server that ignores
// Range, where each request transfers the whole file.
const maxSizeWithoutRange = 16 << 20

var errChanged = permanentError{errors.New("changed on the server while qfs was using it; restart qfs")}

// download fetches byte ranges of one file, and validates the range and file
// identity of each response.
type download struct {
	listedFile
	client *client
	commit string
	// location caches the result of resolveLocation, and is nil until the first read.
	location    atomic.Pointer[url.URL]
	resolutions singleflight.Group
	// etags maps each host to the first ETag that it sent; ETag formats differ between hosts.
	etags sync.Map
}

func newDownload(client *client, commit string, file listedFile) *download {
	return &download{listedFile: file, client: client, commit: commit}
}

// fetchRange downloads the bytes in [offset, end). It calls readChunk until all of
// them are consumed; a chunk that failed is retried from its first byte.
func (d *download) fetchRange(ctx context.Context, offset, end int64, readChunk func(io.Reader) (int, error)) error {
	for rejectionCount := 0; offset < end; {
		location, err := d.getLocation(ctx)
		if err != nil {
			return fmt.Errorf("%s: %w", d.Path, err)
		}
		if offset, err = d.fetchFromLocation(ctx, location, offset, end, readChunk); err == nil {
			rejectionCount = 0
			continue
		}
		// Another request may already have replaced the location.
		d.location.CompareAndSwap(location, nil)
		if _, rejected := errors.AsType[signatureError](err); rejected {
			rejectionCount++
			err = d.waitAfterRejection(ctx, err, rejectionCount)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", d.Path, err)
		}
	}
	return nil
}

// waitAfterRejection returns nil when the next attempt may start. The first
// rejection is an ordinary expiry, and needs no backoff.
func (d *download) waitAfterRejection(ctx context.Context, rejection error, rejectionCount int) error {
	switch {
	case rejectionCount == 1:
		return nil
	case rejectionCount > maxRetries:
		return d.client.newRetriesExhaustedError(rejection, rejectionCount)
	}
	select {
	case <-time.After(d.client.initialBackoff << (rejectionCount - 2)):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// fetchFromLocation downloads a non-empty prefix of [start, end), and returns its end.
func (d *download) fetchFromLocation(ctx context.Context, location *url.URL, start, end int64, readChunk func(io.Reader) (int, error)) (int64, error) {
	offset, fullResponseCount := start, 0
	header := http.Header{"Range": {fmt.Sprintf("bytes=%d-%d", start, end-1)}, "Accept-Encoding": {"identity"}}
	err := d.client.sendWithRetry(ctx, http.MethodGet, location.String(), header, slog.String("file", d.Path), func(response *http.Response) error {
		if response.StatusCode == http.StatusOK {
			fullResponseCount++
		}
		body, err := d.validateResponse(response, start, end, fullResponseCount)
		for err == nil && offset < end {
			var n int
			if n, err = readChunk(body); err == nil {
				offset += int64(n)
			}
		}
		if offset > start {
			return nil // After partial progress, the remaining range gets a new retry budget.
		}
		return err
	})
	return offset, err
}

// validateResponse validates response and returns its body, starting at offset.
func (d *download) validateResponse(response *http.Response, offset, end int64, fullResponseCount int) (io.Reader, error) {
	host := response.Request.URL.Host
	if encoding := response.Header.Get("Content-Encoding"); encoding != "" && encoding != "identity" {
		return nil, fmt.Errorf("%s sent a range with unsupported Content-Encoding %q", host, encoding)
	}
	var body io.Reader
	var err error
	switch {
	case response.StatusCode == http.StatusPartialContent:
		body, err = d.validateContentRange(response, offset, end)
	case d.Size <= maxSizeWithoutRange:
		body, err = d.sliceFullResponse(response, offset)
	default:
		err = fmt.Errorf("%s ignores Range requests; download the model with `hf download %s` and run qfs again", host, d.client.repo.id)
		if fullResponseCount > 2 { // Some caches ignore Range only on a miss.
			err = permanentError{err}
		}
	}
	if err != nil {
		return nil, err
	}
	if !d.isSameFile(response) {
		return nil, errChanged
	}
	return body, nil
}

func (d *download) validateContentRange(response *http.Response, offset, end int64) (io.Reader, error) {
	var first, last, size int64
	header := response.Header.Get("Content-Range")
	_, err := fmt.Sscanf(header, "bytes %d-%d/%d", &first, &last, &size)
	if err == nil && size != d.Size {
		return nil, errChanged
	}
	if err != nil || first != offset || last < first || response.ContentLength >= 0 && response.ContentLength != last-first+1 {
		return nil, fmt.Errorf("%s: the request for bytes %d-%d returned Content-Range %q and Content-Length %d",
			response.Request.URL.Host, offset, end-1, header, response.ContentLength)
	}
	return io.LimitReader(response.Body, last-first+1), nil
}

// sliceFullResponse reads the whole body first: only its length distinguishes the
// file from an error page.
func (d *download) sliceFullResponse(response *http.Response, offset int64) (io.Reader, error) {
	content, err := io.ReadAll(io.LimitReader(response.Body, d.Size+1))
	if err != nil {
		return nil, err
	}
	if int64(len(content)) != d.Size {
		return nil, fmt.Errorf("%s sent a body whose length is not the file size, %d bytes", response.Request.URL.Host, d.Size)
	}
	return bytes.NewReader(content[offset:]), nil
}

// isSameFile compares the hash and commit headers of each redirect hop with the
// listing, and the final ETag with the first one from the same host.
func (d *download) isSameFile(response *http.Response) bool {
	for hop := response; hop != nil; hop = hop.Request.Response {
		hash := normalizeETag(hop.Header.Get("X-Linked-Etag"))
		if hash == "" && hop == response && !isRedirect(hop) && !isSigned(hop) && isSameOrigin(hop.Request.URL, d.client.endpoint) {
			hash = normalizeETag(hop.Header.Get("ETag"))
		}
		// A mirror's ETag is not necessarily a content hash.
		if isHex(hash) && len(hash) == len(d.getBlobHash()) && hash != d.getBlobHash() && hash != d.XetHash {
			return false
		}
		if commit := hop.Header.Get("X-Repo-Commit"); commit != "" && commit != d.commit {
			return false
		}
	}
	etag := normalizeETag(response.Header.Get("ETag"))
	if etag == "" || response.Request.Method == http.MethodHead {
		return true
	}
	first, _ := d.etags.LoadOrStore(response.Request.URL.Host, etag)
	return first == etag
}

func normalizeETag(etag string) string { return strings.Trim(strings.TrimPrefix(etag, "W/"), `"`) }
