package hub

import (
	"bytes"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"qfs/internal/hub/hubtest"
)

func TestConcurrentReadsResolveOncePerSignatureLifetime(t *testing.T) {
	const readerCount, lifetimeCount = 8, 3
	weights := generateRandomBytes(1, 2*readerCount*lifetimeCount*pageSize)
	var requestCount atomic.Int64
	f := serveFiles(t, map[string][]byte{shard: weights}, hubtest.Options{ResolverQuota: lifetimeCount, Fault: func(r hubtest.Request) hubtest.Fault {
		// A transient storage error must not cost a resolver request.
		if r.File != "" && requestCount.Add(1)%5 == 0 {
			return hubtest.RespondWithStatus(http.StatusServiceUnavailable)
		}
		return nil
	}})
	file := f.openFile(shard)
	for lifetime := range lifetimeCount {
		var readers sync.WaitGroup
		for reader := range readerCount {
			readers.Go(func() {
				offset, actual := 2*(lifetime*readerCount+reader)*pageSize+5, make([]byte, 100)
				if _, err := file.ReadAt(actual, int64(offset)); err != nil || !bytes.Equal(actual, weights[offset:][:100]) {
					t.Errorf("offset %d: content mismatch or error %v", offset, err)
				}
			})
		}
		readers.Wait()
		f.ExpireSignatures()
	}
	if count := f.GetMaxResolverRequests(); count != 1 {
		t.Errorf("%d resolver requests in one signature lifetime, expected 1", count)
	}
}

func TestExhaustedResolverQuotaIsReported(t *testing.T) {
	f := serveFiles(t, map[string][]byte{shard: {1}, "config.json": {2}}, hubtest.Options{ResolverQuota: 1})
	f.assertContent(shard, []byte{1})
	_, err := f.readFile(hubtest.Spec, "config.json")
	assertErrorContains(t, err, "config.json", "429", "retry delay of 1h")
}

func TestRejectedSignaturesExhaustRetries(t *testing.T) {
	f := serveFiles(t, map[string][]byte{shard: {1}}, injectIntoFileRequests(hubtest.RespondWithStatus(http.StatusForbidden)))
	_, err := f.readFile(hubtest.Spec, shard)
	assertErrorContains(t, err, shard, "403", "after 7 attempts")
}

func TestMirrorWithoutRedirects(t *testing.T) {
	weights := generateRandomBytes(1, 3*pageSize)
	serveFiles(t, map[string][]byte{shard: weights}, hubtest.Options{ServesDirectly: true}).assertContent(shard, weights)
}

func TestRedirectToAnotherResolverIsFollowedOnce(t *testing.T) {
	weights := generateRandomBytes(1, 6*pageSize)
	target := serveFiles(t, map[string][]byte{shard: weights}, hubtest.Options{})
	mirror := serveDirectory(t, target.directory, hubtest.Options{Fault: func(r hubtest.Request) hubtest.Fault {
		if !strings.Contains(r.URL.Path, "/resolve/") {
			return nil
		}
		return hubtest.RespondWithStatus(http.StatusPermanentRedirect, "Location", target.URL+r.URL.Path)
	}})
	mirror.assertContent(shard, weights)
	if count := target.GetMaxResolverRequests(); count != 1 {
		t.Errorf("%d requests to the second resolver, expected 1", count)
	}
}
