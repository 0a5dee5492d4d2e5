package views

import (
	"encoding/binary"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"qfs/internal/synth"
	"qfs/tensorcodec"
)

const (
	adapterPrefix = "base_model.model."
	testRank      = 3
	// testScale is lora_alpha over testRank.
	testScale = 2
)

// generateAdapter returns an adapter of testRank. settings are more members of its config, each after a comma.
func generateAdapter(t testing.TB, settings string, tensors ...synth.Tensor) fstest.MapFS {
	return fstest.MapFS{
		"adapter_model.safetensors": generateCheckpoint(t, synth.Checkpoint{Tensors: tensors, Seed: 1})["model.safetensors"],
		"adapter_config.json":       {Data: fmt.Appendf(nil, `{"peft_type": "LORA", "r": %d, "lora_alpha": %d%s}`, testRank, testRank*testScale, settings)},
	}
}

// newAdapterTensor has values whose products are about as large as the synthetic weights.
func newAdapterTensor(name string, shape ...int) synth.Tensor {
	tensor := synth.Tensor{Name: adapterPrefix + name, DType: tensorcodec.F32, Values: synth.NormalDistribution{Deviation: 0.06}}
	for _, length := range shape {
		tensor.Shape = append(tensor.Shape, int64(length))
	}
	return tensor
}

func newFactors(module string, outputCount, inputCount int) []synth.Tensor {
	return []synth.Tensor{newAdapterTensor(module+".lora_A.weight", testRank, inputCount), newAdapterTensor(module+".lora_B.weight", outputCount, testRank)}
}

// listFactors returns the factors of the weights whose names end in one of suffixes.
func listFactors(weights map[string]matrix, suffixes ...string) (tensors []synth.Tensor) {
	for module, weight := range weights {
		if slices.ContainsFunc(suffixes, func(suffix string) bool { return strings.HasSuffix(module, suffix) }) {
			tensors = append(tensors, newFactors(module, weight.rows, weight.cols)...)
		}
	}
	return tensors
}

// addNaiveProduct returns weight + scale x left x right, one element at a time.
func addNaiveProduct(weight matrix, scale float32, getLeft, getRight func(index, k int) float32) matrix {
	weight.values = slices.Clone(weight.values)
	for i := range weight.values {
		var sum float32
		for k := range testRank {
			sum += float32(float32(getLeft(i/weight.cols, k)*scale) * getRight(i%weight.cols, k))
		}
		weight.values[i] += sum
	}
	return weight
}

// mergeNaively applies the linear factors and the DoRA magnitudes of an adapter.
func mergeNaively(weights map[string]matrix, adapter fs.FS, scale float32) map[string]matrix {
	tensors, merged := readTensors(adapter), maps.Clone(weights)
	for module, weight := range weights {
		a, ok := tensors[adapterPrefix+module+".lora_A.weight"]
		if !ok {
			continue
		}
		b := tensors[adapterPrefix+module+".lora_B.weight"]
		merged[module] = addNaiveProduct(weight, scale*testScale,
			func(row, k int) float32 { return b.getValue(row*testRank + k) }, func(column, k int) float32 { return a.getValue(k*weight.cols + column) })
		magnitudes, isDoRA := tensors[adapterPrefix+module+".lora_magnitude_vector"]
		for row := 0; isDoRA && row < weight.rows; row++ {
			values, sum := merged[module].sliceRows(row, 1).values, 0.0
			for _, value := range values {
				sum += float64(value) * float64(value)
			}
			for i := range values {
				values[i] *= float32(float64(magnitudes.getValue(row)) / math.Sqrt(sum))
			}
		}
	}
	return merged
}

// writeMergedCheckpoint returns a single-shard source in which the adapted weights are merged, as dtype.
func writeMergedCheckpoint(t testing.TB, tree fstest.MapFS, adapter fs.FS, dtype tensorcodec.DType) fstest.MapFS {
	merged, factors := mergeNaively(decodeWeights(tree), adapter, 1), readTensors(adapter)
	var tensors []synth.Tensor
	for name, stored := range readTensors(tree) {
		tensor := synth.Tensor{Name: name, DType: stored.DType, Shape: stored.Shape, Data: stored.data}
		if module := strings.TrimSuffix(name, ".weight"); factors[adapterPrefix+module+".lora_A.weight"].data != nil {
			tensor.DType, tensor.Data = dtype, must(binary.Append(nil, binary.LittleEndian, merged[module].values))
			if dtype == tensorcodec.BF16 {
				tensor.Data = roundToBF16Bytes(tensor.Data)
			}
		}
		tensors = append(tensors, tensor)
	}
	result := maps.Clone(tree)
	result["model.safetensors"] = generateCheckpoint(t, synth.Checkpoint{Tensors: tensors})["model.safetensors"]
	return result
}

// roundToBF16Bytes rounds finite float32 values to the nearest, ties to even.
func roundToBF16Bytes(data []byte) (rounded []byte) {
	for word := range slices.Chunk(data, 4) {
		bits := binary.LittleEndian.Uint32(word)
		rounded = binary.LittleEndian.AppendUint16(rounded, uint16((bits+0x7fff+bits>>16&1)>>16))
	}
	return rounded
}

// withAdapter returns a recipe that merges the first of the trees that tryBuildView is given.
func withAdapter(view string) string { return "{lora: '0', base: " + view + "}" }

func assertWeightsNear(t *testing.T, label string, actual, expected map[string]matrix, errorBound float64) {
	t.Helper()
	for module, weight := range expected {
		if relativeError := computeRelativeError(weight, actual[module]); !(relativeError <= errorBound) {
			t.Errorf("%s: %s: the relative error against the merged weight is %v", label, module, relativeError)
		}
	}
}
