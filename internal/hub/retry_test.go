package hub

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"qfs/internal/hub/hubtest"
)

func injectIntoAllRequests(fault hubtest.Fault) hubtest.Options {
	return hubtest.Options{Fault: func(hubtest.Request) hubtest.Fault { return fault }}
}

func injectIntoFileRequests(fault hubtest.Fault) hubtest.Options {
	return hubtest.Options{Fault: func(r hubtest.Request) hubtest.Fault {
		if r.File == "" {
			return nil
		}
		return fault
	}}
}

func overrideHeader(name, value string) hubtest.Fault {
	return hubtest.EditResponse(func(header http.Header, body []byte) []byte {
		header.Set(name, value)
		return bytes.Repeat([]byte{0xEE}, len(body))
	})
}

func serveErrorPage(w http.ResponseWriter, _ *http.Request, _ http.HandlerFunc) {
	fmt.Fprint(w, "<html>Please sign in to this network</html>")
}

var faultsByName = map[string]hubtest.Fault{
	"reset":              hubtest.ResetConnection,
	"reset in body":      hubtest.ResetInBody,
	"stall":              hubtest.Stall,
	"stall in body":      hubtest.StallInBody,
	"short body":         hubtest.TruncateBody,
	"short chunked body": hubtest.TruncateChunkedBody,
	"429":                hubtest.RespondWithStatus(http.StatusTooManyRequests, "Retry-After", "0"),
	"500":                hubtest.RespondWithStatus(http.StatusInternalServerError),
	"503":                hubtest.RespondWithStatus(http.StatusServiceUnavailable),
	"wrong range":        hubtest.SendWrongRange,
	"compressed":         overrideHeader("Content-Encoding", "gzip"),
	"no Content-Range":   overrideHeader("Content-Range", ""),
	"error page":         serveErrorPage,
}

// The first attempt of each request fails: revision, listing pages, redirect and file.
func TestTransientErrorsAreRetried(t *testing.T) {
	weights := generateRandomBytes(1, 5*pageSize+7)
	for name, fault := range faultsByName {
		t.Run(name, func(t *testing.T) {
			var seenURLs sync.Map
			f := serveFiles(t, map[string][]byte{shard: weights, "config.json": nil}, hubtest.Options{
				PageSize: 1,
				Fault: func(r hubtest.Request) hubtest.Fault {
					if _, seen := seenURLs.LoadOrStore(r.URL.String(), true); seen {
						return nil
					}
					return fault
				},
			})
			if strings.HasPrefix(name, "stall") {
				f.idleTimeout = 100 * time.Millisecond
			}
			f.assertContent(shard, weights)
		})
	}
}

func TestPersistentErrorsExhaustRetries(t *testing.T) {
	for name, fault := range faultsByName {
		t.Run(name, func(t *testing.T) {
			f := serveFiles(t, map[string][]byte{shard: generateRandomBytes(1, 1000)}, injectIntoFileRequests(fault))
			if strings.HasPrefix(name, "stall") {
				f.idleTimeout = 50 * time.Millisecond
			}
			actual, err := f.readFile(hubtest.Spec, shard)
			assertErrorContains(t, err, shard+": ", "after 7 attempts")
			if len(actual) > 0 || strings.Contains(fmt.Sprint(err), "signed-") {
				t.Errorf("read %d bytes with error %v; expected no bytes and no signature in the error", len(actual), err)
			}
		})
	}
}

func TestTruncatedTransfersResume(t *testing.T) {
	weights := generateRandomBytes(1, 40*pageSize)
	var responseCount atomic.Int64
	f := serveFiles(t, map[string][]byte{shard: weights}, injectIntoFileRequests(hubtest.EditResponse(func(_ http.Header, body []byte) []byte {
		responseCount.Add(1)
		return body[:min(len(body), 2*pageSize+5)]
	})))
	f.assertContent(shard, weights)
	if n := responseCount.Load(); n != 20 {
		t.Errorf("%d responses for 40 pages, expected 20", n)
	}
}

func TestReadsRecoverAfterAnOutage(t *testing.T) {
	var recovered atomic.Bool
	file := serveFiles(t, map[string][]byte{shard: {7}}, injectIntoFileRequests(func(w http.ResponseWriter, r *http.Request, defaultHandler http.HandlerFunc) {
		if !recovered.Load() {
			hubtest.ResetConnection(w, r, defaultHandler)
			return
		}
		defaultHandler(w, r)
	})).openFile(shard)
	actual := make([]byte, 1)
	_, err := file.ReadAt(actual, 0)
	assertErrorContains(t, err, shard)
	recovered.Store(true)
	if _, err := file.ReadAt(actual, 0); err != nil || actual[0] != 7 {
		t.Errorf("ReadAt after the outage = %v, %v; expected [7]", actual, err)
	}
}

func TestRetryAfterIsHonoredAndBounded(t *testing.T) {
	c := newClient(settings{}, repoName{})
	for _, header := range []http.Header{{"Retry-After": {"7"}}, {"Ratelimit": {`"resolvers";r=0;t=7`}}} {
		delay := c.computeBackoff(time.Millisecond, 8*time.Second, 0, &http.Response{StatusCode: http.StatusTooManyRequests, Header: header})
		if delay.Truncate(time.Second) != 7*time.Second {
			t.Errorf("headers %v: backoff %s, expected 7s", header, delay)
		}
	}
	f := serveFiles(t, nil, injectIntoAllRequests(hubtest.RespondWithStatus(http.StatusTooManyRequests, "Retry-After", "86400")))
	_, err := f.openRepo(hubtest.Spec)
	assertErrorContains(t, err, "429", "retry delay of 24h")
}

func TestServerThatIgnoresRange(t *testing.T) {
	small := generateRandomBytes(1, 3*pageSize)
	f := serveFiles(t, map[string][]byte{shard: small, "large.safetensors": make([]byte, maxSizeWithoutRange+1)}, injectIntoFileRequests(hubtest.IgnoreRange))
	actual := make([]byte, 100)
	if _, err := f.openFile(shard).ReadAt(actual, 2*pageSize+5); err != nil || !bytes.Equal(actual, small[2*pageSize+5:][:100]) {
		t.Errorf("small file: content mismatch or error %v", err)
	}
	_, err := f.openFile("large.safetensors").ReadAt(actual, pageSize)
	assertErrorContains(t, err, "large.safetensors", "ignores Range", "hf download")
}

func TestChangedFileReturnsError(t *testing.T) {
	for _, name := range []string{shard, "tokenizer.json"} {
		for scenario, size := range map[string]int{"before the first read": 2 * pageSize, "between reads": 2 * pageSize, "extended": 3 * pageSize} {
			t.Run(name+" "+scenario, func(t *testing.T) {
				original := generateRandomBytes(1, 2*pageSize)
				f := serveFiles(t, map[string][]byte{shard: original, name: original}, hubtest.Options{})
				file, actual := f.openFile(name), make([]byte, 10)
				if scenario != "before the first read" {
					_, err := file.ReadAt(actual, 0)
					requireNoError(t, err)
				}
				writeFiles(t, f.directory, map[string][]byte{name: generateRandomBytes(2, size)})
				requireNoError(t, os.Chtimes(filepath.Join(f.directory, name), time.Time{}, time.Unix(1e9, 0)))
				_, err := file.ReadAt(actual, pageSize)
				assertErrorContains(t, err, name, "changed on the server")
			})
		}
	}
	for header, value := range map[string]string{"X-Repo-Commit": strings.Repeat("f", 40), "Content-Range": "bytes 0-9/11"} {
		_, err := serveFiles(t, map[string][]byte{shard: make([]byte, 10)}, injectIntoFileRequests(overrideHeader(header, value))).readFile(hubtest.Spec, shard)
		assertErrorContains(t, err, "changed on the server")
	}
}

func TestSignedURLsAreReusedUntilTheyExpire(t *testing.T) {
	weights := generateRandomBytes(1, 6*pageSize)
	f := serveFiles(t, map[string][]byte{shard: weights}, hubtest.Options{})
	file, actual := f.openFile(shard), make([]byte, len(weights))
	for i := range 6 {
		if i == 3 {
			f.ExpireSignatures()
		}
		_, err := file.ReadAt(actual[i*pageSize:][:pageSize], int64(i)*pageSize)
		requireNoError(t, err)
	}
	if n := f.RedirectCount.Load(); n != 2 || !bytes.Equal(actual, weights) {
		t.Errorf("content mismatch, or %d redirects instead of 2", n)
	}
}

func TestInvalidListingsAreRejected(t *testing.T) {
	for expected, edit := range map[string]func(header http.Header) string{
		`invalid entry, "../x`: func(http.Header) string { return `[{"type": "file", "path": "../x.safetensors"}]` },
		"of -1 bytes":          func(http.Header) string { return `[{"type": "file", "path": "x.safetensors", "size": -1}]` },
		"does not match the":   func(http.Header) string { return `{"files": 1}` },
		"pagination loop":      func(header http.Header) string { header.Set("Link", `<?recursive=true>; rel="next"`); return "[]" },
	} {
		_, err := serveFiles(t, nil, hubtest.Options{Fault: func(r hubtest.Request) hubtest.Fault {
			if !strings.Contains(r.URL.Path, "/tree/") {
				return nil
			}
			return hubtest.EditResponse(func(header http.Header, _ []byte) []byte { return []byte(edit(header)) })
		}}).openRepo(hubtest.Spec)
		assertErrorContains(t, err, expected)
	}
}

func TestCloseCancelsPendingRead(t *testing.T) {
	stalled := make(chan struct{})
	repo, err := serveFiles(t, map[string][]byte{shard: {1}}, injectIntoFileRequests(func(w http.ResponseWriter, r *http.Request, defaultHandler http.HandlerFunc) {
		close(stalled)
		hubtest.Stall(w, r, defaultHandler)
	})).openRepo(hubtest.Spec)
	requireNoError(t, err)
	go func() {
		<-stalled
		_ = repo.Close()
	}()
	if _, err := fs.ReadFile(repo, shard); !errors.Is(err, context.Canceled) {
		t.Errorf("ReadFile returned %v, expected context.Canceled", err)
	}
}
