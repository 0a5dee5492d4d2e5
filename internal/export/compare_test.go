package export

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"qfs/tensorcodec"
)

// buildShard returns a shard of U8 tensors with the given sizes, named a, b, c and so on.
func buildShard(sizes ...int64) ([]byte, []tensorcodec.Tensor) {
	var tensors []tensorcodec.Tensor
	total := 0
	for index, size := range sizes {
		tensors = append(tensors, tensorcodec.Tensor{Name: string(rune('a' + index)), DType: tensorcodec.U8, Shape: []int64{size}})
		total += int(size)
	}
	return append(tensorcodec.AppendHeader(nil, nil, tensors), generateRandomBytes(1, total)...), tensors
}

func TestCheckReportsEveryDifference(t *testing.T) {
	view, directory := newView(1, 1, 1), t.TempDir()
	large, tensors := buildShard(10, minChunkSize+5, 0, 7, 9)
	view.files[formatShardName(0)] = large
	view.files[formatShardName(1)], _ = buildShard(4, 4)
	mustRun(t, view, directory, Options{})
	assertDifferences := func(part Part, expected ...string) {
		t.Helper()
		differences, err := Check(t.Context(), view, directory, part, nil)
		requireNoError(t, err)
		var actual []string
		for _, difference := range differences {
			actual = append(actual, difference.String())
		}
		if diff := cmp.Diff(expected, actual); diff != "" {
			t.Error(diff)
		}
	}
	assertDifferences(Part{})

	corrupted := slices.Clone(large)
	corrupted[10]++
	corrupted[tensors[1].Offset+tensors[1].Size-1]++
	corrupted[tensors[4].Offset]++
	reshaped, _ := buildShard(4, 5, 1)
	writeFile := func(name string, data []byte) error { return os.WriteFile(filepath.Join(directory, name), data, 0o600) }
	requireNoError(t, writeFile(formatShardName(0), corrupted), writeFile(formatShardName(1), reshaped), os.Remove(filepath.Join(directory, formatShardName(2))),
		writeFile("config.json", []byte("[]")), writeFile("pooling/extra", nil), os.Mkdir(filepath.Join(directory, StateDirectory), 0o750))
	firstShard := []string{
		"model-0.safetensors: header differs",
		"model-0.safetensors: b: bytes differ",
		"model-0.safetensors: e: bytes differ",
	}
	const extra = "pooling/extra: not in the view"
	assertDifferences(Part{}, slices.Concat([]string{
		".qfs-export: the export is unfinished; run it again",
		"config.json: bytes differ",
	}, firstShard, []string{
		"model-1.safetensors: 178 bytes, where the view has 128",
		"model-1.safetensors: b: U8 [5], where the view has U8 [4]",
		"model-1.safetensors: c: not in the view",
		"model-2.safetensors: missing",
		extra,
	})...)
	assertDifferences(Part{0, 3}, slices.Concat([]string{"config.json: bytes differ"}, firstShard, []string{extra})...)
}
