package transform_test

import (
	"testing"

	"qfs/internal/checkpoint"
	"qfs/internal/transform"
	"qfs/quant"
)

func TestTraceColumnsFollowsEveryTransformButTranspose(t *testing.T) {
	source := &memoryMatrix{Band: quant.Band{Rows: 4, Cols: 8}}
	swapPairs := func(index int) int { return index ^ 1 }
	permuted := transform.PermuteColumns(source, 2, swapPairs)
	for name, result := range map[string]checkpoint.Matrix{
		"PermuteColumns": permuted,
		"PermuteRows":    transform.PermuteRows(permuted, swapPairs),
		"InsertZeroRows": transform.InsertZeroRows(permuted, 2, 1, 3),
		"MapValues":      transform.MapValues(permuted, func(value float32) float32 { return -value }),
	} {
		getSourceColumn, ok := transform.TraceColumns(result, source)
		if !ok {
			t.Errorf("%s: TraceColumns returned false", name)
			continue
		}
		for column := range source.Cols {
			if actual, expected := getSourceColumn(column), column^2; actual != expected {
				t.Errorf("%s: column %d comes from column %d, expected %d", name, column, actual, expected)
			}
		}
	}
	if _, ok := transform.TraceColumns(transform.Transpose(source), source); ok {
		t.Error("Transpose: TraceColumns returned true")
	}
}
