package views

import (
	"bytes"
	"io/fs"
	"os"
	"strings"
	"testing"

	"qfs/internal/synth"
	"qfs/source"
	"qfs/tensorcodec"
)

func openLocalCheckpoint(t *testing.T, c synth.Checkpoint) fs.FS {
	t.Helper()
	directory := t.TempDir()
	if err := c.Write(directory); err != nil {
		t.Fatal(err)
	}
	local := must(source.Open(directory))
	t.Cleanup(func() { _ = local.Close() })
	return local
}

func openViewWithSmallCache(t *testing.T, tree fs.FS, name string) (*Source, *View) {
	t.Helper()
	s := must(Open(tree, Options{CacheSize: 32 << 20}))
	t.Cleanup(func() { _ = s.Close() })
	return s, must(s.View(must(LoadRecipe(name))))
}

// Eight experts of 16 MiB are twice the size of the stack cache.
func TestEightReadersOfATransposedStackReadTheSourceOnce(t *testing.T) {
	const readerCount, requestBytes = 8, 256 << 10
	model := synth.Llama4(synth.Size{Layers: 1, Hidden: 2048, Intermediate: 2048, Experts: readerCount, Vocabulary: 128})
	tree := openLocalCheckpoint(t, model)
	s, view := openViewWithSmallCache(t, tree, "fp8-dynamic")
	shard := must(source.OpenFile(view, "model.safetensors"))
	var weights []tensorcodec.Tensor
	for _, tensor := range must(tensorcodec.ReadHeader(shard, must(shard.Stat()).Size())).Tensors {
		if strings.Contains(tensor.Name, ".experts.") && strings.HasSuffix(tensor.Name, "_proj.weight") {
			weights = append(weights, tensor)
		}
	}
	if len(weights) != 3*readerCount {
		t.Fatalf("%d expert weights, expected %d", len(weights), 3*readerCount)
	}
	initialBytes, buffer := s.Stats().SourceBytesRead, make([]byte, requestBytes)
	for _, projection := range []string{"gate_proj", "up_proj", "down_proj"} {
		for offset := int64(0); offset < weights[0].Size; offset += requestBytes {
			for _, weight := range weights {
				if strings.Contains(weight.Name, projection) {
					must(shard.ReadAt(buffer, weight.Offset+offset))
				}
			}
		}
	}
	stackBytes := 2 * weights[0].Size * int64(len(weights))
	if ratio := float64(s.Stats().SourceBytesRead-initialBytes) / float64(stackBytes); ratio < 1 || ratio > 1.2 {
		t.Errorf("the stack was read %.2f times, expected 1 to 1.2", ratio)
	}
}

// Only a local source is read in strips, so its copy in memory is the reference.
func TestStripsEqualWholeExperts(t *testing.T) {
	size := synth.Size{Layers: 1, Hidden: 1664, Intermediate: 1408, Experts: 2, Vocabulary: 128}
	for name, test := range map[string]struct {
		model synth.Checkpoint
		views []string
	}{
		"float stack": {synth.Llama4(size), []string{"fp8-block128"}},
		"MXFP4 stack": {synth.GPTOSS(size), []string{"bf16"}},
		"restacked":   {synth.Llama4(size), []string{"fp8-block128", "bf16"}},
	} {
		t.Run(name, func(t *testing.T) {
			tree := openLocalCheckpoint(t, test.model)
			for index, viewName := range test.views {
				_, stripView := openViewWithSmallCache(t, tree, viewName)
				if index == len(test.views)-1 {
					_, wholeView := openViewWithSmallCache(t, copyToMemory(t, tree), viewName)
					if !bytes.Equal(must(fs.ReadFile(stripView, "model.safetensors")), must(fs.ReadFile(wholeView, "model.safetensors"))) {
						t.Error("the shards differ")
					}
					return
				}
				directory := t.TempDir()
				if err := os.CopyFS(directory, stripView); err != nil {
					t.Fatal(err)
				}
				local := must(source.Open(directory))
				t.Cleanup(func() { _ = local.Close() })
				tree = local
			}
		})
	}
}
