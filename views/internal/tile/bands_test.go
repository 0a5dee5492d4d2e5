package tile

import (
	"bytes"
	"cmp"
	"testing"

	"qfs/internal/checkpoint"
	"qfs/internal/format"
	"qfs/internal/synth"
	"qfs/internal/transform"
	"qfs/quant"
	"qfs/source"
	"qfs/tensorcodec"
)

func openLocalMatrix(t *testing.T, rowCount, columnCount int64) checkpoint.Matrix {
	t.Helper()
	path := t.TempDir()
	weight := synth.New("model.layers.0.mlp.down_proj.weight", tensorcodec.BF16, rowCount, columnCount)
	if err := (synth.Checkpoint{Config: map[string]any{"model_type": "llama"}, Tensors: []synth.Tensor{weight}}).Write(path); err != nil {
		t.Fatal(err)
	}
	directory, err := source.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = directory.Close() })
	model, err := checkpoint.Load(directory)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = model.Close() })
	return model.Modules[0].Matrix
}

func TestBandsEqualOneConversion(t *testing.T) {
	// Each tile has several bands, of which the last is partial.
	const rowCount, columnCount = 900, 768
	targets := []*format.Target{format.FindGGMLTarget("F16"), format.FindGGMLTarget("Q5_0"), format.FindGGMLTarget("Q6_K")}
	for _, scheme := range []string{"int4", "mxfp4", "fp8-dynamic"} {
		target, err := format.NewTarget(format.FindScheme(scheme), format.Options{})
		if err != nil {
			t.Fatal(err)
		}
		target.Scale, target.Block = cmp.Or(target.Scale, quant.BF16), cmp.Or(target.Block, quant.Block{Rows: 1, Cols: 64})
		targets = append(targets, target)
	}
	converter, matrix := NewConverter(Options{CodesCacheBytes: 1 << 20}), openLocalMatrix(t, rowCount, columnCount)
	for _, target := range targets {
		var outputs [2][]byte
		// The wrapper hides that the matrix is a local file.
		for i, input := range []checkpoint.Matrix{matrix, struct{ checkpoint.Matrix }{matrix}} {
			whole := tile{NewConversion(input, target), 0, rowCount}
			if isBanded := whole.chooseBandRows(globalScale{}) < rowCount; isBanded != (i == 0) {
				t.Fatalf("%s, input %d: conversion in bands is %t", target, i, isBanded)
			}
			codeBytes := whole.getSize(format.PartCodes)
			outputs[i] = make([]byte, codeBytes+whole.getScalesEntrySize())
			if err := converter.encodeTile(whole, globalScale{}, outputs[i][:codeBytes], outputs[i][codeBytes:]); err != nil {
				t.Fatal(err)
			}
		}
		if !bytes.Equal(outputs[0], outputs[1]) {
			t.Errorf("%s: the bands differ from one conversion", target)
		}
	}
}

func TestLargeReadsCacheOnlyPartialRows(t *testing.T) {
	const rowCount, columnCount, rowBytes = 320, 1024, 704
	stored, target := openLocalMatrix(t, rowCount, columnCount), format.FindGGMLTarget("Q5_0")
	for _, matrix := range []checkpoint.Matrix{stored, transform.PermuteRows(stored, transform.SwapAxes(2, 20, 1))} {
		converter := NewConverter(Options{CodesCacheBytes: 1 << 20, TileBytes: 160 * columnCount, MaxCachedReadBytes: 1})
		expected := make([]byte, rowCount*rowBytes)
		if err := converter.encodeTile(tile{NewConversion(struct{ checkpoint.Matrix }{matrix}, target), 0, rowCount}, globalScale{}, expected, nil); err != nil {
			t.Fatal(err)
		}
		reader := converter.NewReader(NewConversion(matrix, target), format.PartCodes)
		for _, bounds := range [][2]int{{5, 9}, {0, 9}, {5, rowBytes + 9}, {rowBytes, 3 * rowBytes}, {5, 200*rowBytes + 9}, {200*rowBytes + 9, len(expected)}} {
			actual := make([]byte, bounds[1]-bounds[0])
			if _, err := reader.ReadAt(actual, int64(bounds[0])); err != nil || !bytes.Equal(actual, expected[bounds[0]:bounds[1]]) {
				t.Errorf("bytes %v differ from one conversion; error: %v", bounds, err)
			}
		}
		if cachedBytes := converter.Stats().CacheBytes; cachedBytes > 10*rowBytes {
			t.Errorf("the cache has %d bytes, expected about three rows of %d bytes", cachedBytes, rowBytes)
		}
	}
}
