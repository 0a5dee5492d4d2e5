package tests

import (
	"testing"

	"qfs/internal/hub/hubtest"
	"qfs/internal/synth"
)

func TestHubDownloadsQWeightsOnceInFewRequests(t *testing.T) {
	original := synth.Llama(synth.Size{Layers: 1, Hidden: 1024, Intermediate: 4096, Vocabulary: 64})
	for name, model := range map[string]synth.Checkpoint{"awq": original.AWQ(), "gptq": original.GPTQ(true)} {
		t.Run(name, func(t *testing.T) {
			directory, server := serveHub(t, model, hubtest.Options{})
			requireEqualExports(t, []string{hubtest.Spec, "--view", "bf16"}, []string{directory, "--view", "bf16"})
			byteCount, requestCount := server.FileBytes.Load(), server.RequestCount.Load()
			if byteCount > model.Size()*105/100 || requestCount > int64(len(model.Tensors))+10 {
				t.Errorf("%d requests fetched %d bytes, for %d tensors of %d bytes", requestCount, byteCount, len(model.Tensors), model.Size())
			}
		})
	}
}
