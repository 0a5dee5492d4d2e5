package tests

import (
	"sync/atomic"
	"testing"

	"qfs/internal/hub/hubtest"
	"qfs/internal/synth"
)

func TestHubExportResolvesEachFileOncePerSignatureLifetime(t *testing.T) {
	const requestsPerLifetime = 8
	var runningServer atomic.Pointer[hubtest.Server]
	var requestCount atomic.Int64
	model := synth.Llama(synth.Size{Layers: 4, Hidden: 1024, Intermediate: 2048, Vocabulary: 1024}).WithShardCount(3)
	directory, server := serveHub(t, model, hubtest.Options{Fault: func(r hubtest.Request) hubtest.Fault {
		if r.File != "" && requestCount.Add(1)%requestsPerLifetime == 0 {
			runningServer.Load().ExpireSignatures()
		}
		return nil
	}})
	runningServer.Store(server)
	requireEqualExports(t, []string{hubtest.Spec, "--view", "fp8-block128"}, []string{directory, "--view", "fp8-block128"})
	if requestCount.Load() < 2*requestsPerLifetime {
		t.Fatalf("%d file requests are too few to expire the signatures twice", requestCount.Load())
	}
	if count := server.GetMaxResolverRequests(); count > 2 {
		t.Errorf("%d resolver requests for one file in one signature lifetime, expected at most 2", count)
	}
}
