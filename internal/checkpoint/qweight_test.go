package checkpoint

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"qfs/quant"
	"qfs/source"
)

func wrapSettings(settings string) string { return `{"quantization_config": {` + settings + `}}` }

func loadDecodable(t *testing.T, tree fs.FS) *Checkpoint {
	t.Helper()
	c, err := Load(tree)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = c.Close() })
	if err := c.CheckDecodable(); err != nil {
		t.Fatal(err)
	}
	return c
}

func openLocalCopy(t *testing.T, tree fs.FS) fs.FS {
	t.Helper()
	directory := t.TempDir()
	copyErr := os.CopyFS(directory, tree)
	local, err := source.Open(directory)
	if err = errors.Join(copyErr, err); err != nil {
		t.Fatal(err)
	}
	return local
}

// checkRows compares some rows, decoded to elem, with getExpected.
func checkRows(matrix Matrix, firstRow, rowCount int, elem quant.Elem, getExpected func(row, column int) float32) error {
	_, columnCount := matrix.Shape()
	narrow, values := make([]byte, elem.Bytes(rowCount*columnCount)), make([]byte, 4*rowCount*columnCount)
	err := matrix.ReadRows(firstRow, rowCount, elem, func(band *quant.Band) error { return quant.Decode(narrow, elem, band) })
	if err = errors.Join(err, quant.Decode(values, quant.F32, quant.NewFloatBand(elem, rowCount, columnCount, narrow))); err != nil {
		return err
	}
	for i := range rowCount * columnCount {
		expected := getExpected(firstRow+i/columnCount, i%columnCount)
		if elem == quant.BF16 {
			expected = roundToBF16(expected)
		}
		if actual := getFloat32(values, i); actual != expected {
			return fmt.Errorf("row %d, column %d is %v, expected %v", firstRow+i/columnCount, i%columnCount, actual, expected)
		}
	}
	return nil
}

// packRandomLayout returns a weight named m in one of the layouts.
func packRandomLayout(random *rand.Rand, layout int) (w *groupedWeight, settings string, tensors []storedTensor) {
	bits, groupSize := []int{2, 3, 4, 8}[random.IntN(4)], []int{-1, 16, 32, 48, 128}[random.IntN(5)]
	outputCount, inputCount, isShuffled := 8*(1+random.IntN(20)), 32*(1+random.IntN(12)), random.IntN(2) == 0
	const awq, compressed = 0, 1
	switch layout {
	case awq:
		w = newGroupedWeight(random, 4, groupSize, outputCount, inputCount-8*random.IntN(4), false)
		return w, fmt.Sprintf(`"quant_method": "awq", "version": "GEMM", "bits": 4, "group_size": %d`, groupSize), w.packAWQ("m")
	case compressed:
		w = newGroupedWeight(random, max(bits, 4), max(groupSize, 8), outputCount, inputCount, isShuffled)
		settings, tensors = w.packCompressed("m")
		return w, settings, tensors
	}
	w = newGroupedWeight(random, bits, groupSize, outputCount-random.IntN(3), inputCount, isShuffled)
	ones := map[int]uint32{2: 0x55555555, 4: 0x11111111, 8: 0x01010101}[bits]
	oldWordOffsets := [3]uint32{ones, ones, ones}
	if bits == 3 {
		oldWordOffsets = [3]uint32{0x24924924, 0x92492492, 0x49249249}
	}
	variant := []struct {
		settings    string
		fieldOffset int
		wordOffsets [3]uint32
	}{
		{`"sym": false`, 1, [3]uint32{}},
		{`"checkpoint_format": "gptq_v2"`, 0, [3]uint32{}},
		{`"format": "gptq", "meta": {"quantizer": ["gptqmodel:7.10.0"]}`, 1, [3]uint32{}},
		{`"meta": {"quantizer": ["optimum:1.24", "gptqmodel:2.2.0"]}`, 0, oldWordOffsets},
	}[layout-2]
	tensors = w.packGPTQ("m", variant.fieldOffset, variant.wordOffsets)
	if !isShuffled && random.IntN(2) == 0 {
		tensors = tensors[:3]
	}
	encoding := fmt.Sprintf(`"bits": %d, "group_size": %d, "desc_act": %t`, bits, groupSize, isShuffled)
	if random.IntN(2) == 0 {
		encoding = `"bits": 4, "group_size": 4, "dynamic": {"-:(?!m)": {}, "+:m": {` + encoding + `}}`
	}
	return w, `"quant_method": "gptq", ` + variant.settings + ", " + encoding, tensors
}

func TestGroupedWeightsEqualReferenceImplementation(t *testing.T) {
	for seed := range 180 {
		random := rand.New(rand.NewPCG(uint64(seed), 0))
		w, settings, tensors := packRandomLayout(random, seed%6)
		var tree fs.FS = newModelTree(wrapSettings(settings), tensors...)
		if random.IntN(2) == 0 {
			tree = openLocalCopy(t, tree)
		}
		c := loadDecodable(t, tree)
		c.codeCache.stripBytes, c.stackCache.stripBytes = 1<<random.IntN(18), 0
		m := c.FindModule("m")
		if m.RowCount != w.outputCount || m.ColumnCount != w.inputCount {
			t.Fatalf("seed %d: the shape is [%d %d], expected [%d %d]", seed, m.RowCount, m.ColumnCount, w.outputCount, w.inputCount)
		}
		elem, split, headerBytes := []quant.Elem{quant.F32, quant.BF16}[random.IntN(2)], 1+random.IntN(w.outputCount-1), c.BytesRead()
		err := errors.Join(checkRows(m.Matrix, split, w.outputCount-split, elem, w.getValue), checkRows(m.Matrix, 0, split, elem, w.getValue))
		tensorBytes := 0
		for _, tensor := range tensors {
			tensorBytes += len(tensor.data)
		}
		if bytesRead := c.BytesRead() - headerBytes; m.Packing.Bits > 0 && bytesRead != int64(tensorBytes) {
			t.Errorf("seed %d: read %d bytes of tensors with %d", seed, bytesRead, tensorBytes)
		}
		c.stackCache.stripBytes = 1 << random.IntN(18)
		getTransposed := func(input, output int) float32 { return w.getValue(output, input) }
		if err = errors.Join(err, checkRows(NewTransposedMatrix(m, nil), 0, w.inputCount, elem, getTransposed)); err != nil {
			t.Fatalf("seed %d, %s: %v", seed, settings, err)
		}
	}
}

func TestWeightOfManyChunksEqualsReferenceImplementation(t *testing.T) {
	w := newGroupedWeight(rand.New(rand.NewPCG(1, 0)), 4, 8, 1032, 776, false)
	for method, tensors := range map[string][]storedTensor{"awq": w.packAWQ("m"), "gptq": w.packGPTQ("m", 1, [3]uint32{})} {
		c := loadDecodable(t, newModelTree(wrapSettings(`"bits": 4, "group_size": 8, "quant_method": "`+method+`"`), tensors...))
		if err := checkRows(c.Modules[0].Matrix, 0, w.outputCount, quant.F32, w.getValue); err != nil {
			t.Errorf("%s: %v", method, err)
		}
	}
}

func TestSymmetricZeroPointsAreTheMidpointUnderEitherOffset(t *testing.T) {
	w := newGroupedWeight(rand.New(rand.NewPCG(1, 0)), 4, 32, 32, 64, false)
	w.zeroPoints = slices.Repeat([][]int{{8, 8}}, w.outputCount)
	for fieldOffset := range 2 {
		c := loadDecodable(t, newModelTree(wrapSettings(gptqSettings+`, "sym": true`), w.packGPTQ("m", fieldOffset, [3]uint32{})...))
		if err := checkRows(c.Modules[0].Matrix, 0, w.outputCount, quant.F32, w.getValue); err != nil {
			t.Errorf("offset %d: %v", fieldOffset, err)
		}
	}
}

func TestUnsetCompressedGroupIndexMeansColumnOrder(t *testing.T) {
	w := newGroupedWeight(rand.New(rand.NewPCG(1, 0)), 4, 32, 32, 64, false)
	settings, tensors := w.packCompressed("m")
	tensors[3].data = slices.Repeat([]byte{0xff}, len(tensors[3].data))
	c := loadDecodable(t, newModelTree(wrapSettings(settings), tensors...))
	if err := checkRows(c.Modules[0].Matrix, 0, w.outputCount, quant.F32, w.getValue); err != nil {
		t.Error(err)
	}
}

func TestQuantizedConv1DKeepsItsOrientation(t *testing.T) {
	w := newGroupedWeight(rand.New(rand.NewPCG(1, 0)), 4, 32, 96, 64, true)
	config := `{"model_type": "gpt2", "quantization_config": {` + gptqSettings + `}}`
	c := loadDecodable(t, newModelTree(config, w.packGPTQ("transformer.h.0.attn.c_attn", 1, [3]uint32{})...))
	if err := checkRows(c.Modules[0].Matrix, 0, w.inputCount, quant.F32, func(input, output int) float32 { return w.getValue(output, input) }); err != nil {
		t.Error(err)
	}
}
