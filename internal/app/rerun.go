package app

import (
	"context"
	"os"
	"slices"
	"strings"

	"qfs/internal/compare"
	"qfs/internal/report"
	"qfs/views"
)

// viewsByEncoding maps a prefix of an encoding's description to the closest built-in
// view. The first match applies.
var viewsByEncoding = [][2]string{
	{"E4M3 per row", "fp8-dynamic"}, {"E4M3 per tensor", "fp8-tensor"}, {"E4M3 1x32", "mxfp8"}, {"E4M3", "fp8-block128"},
	{"INT8", "int8"}, {"INT4", "int4"}, {"E2M1 1x16", "nvfp4"}, {"E2M1", "mxfp4"},
}

// FindClosestView returns the built-in view whose encoding is closest to that of the
// worst quantized outlier in B, or "".
func FindClosestView(comparison report.Comparison) string {
	for _, tensor := range comparison.Tensors {
		for _, entry := range viewsByEncoding {
			if tensor.Status >= compare.Outlier && strings.HasPrefix(tensor.B.Encoding, entry[0]) {
				return entry[1]
			}
		}
	}
	return ""
}

// AcceptsAdjustments reports whether the view at index, in the order of [DiffViews],
// would accept adjustments if it were selected alone.
func (s *ViewSelection) AcceptsAdjustments(index int, adjustments views.Adjustments) bool {
	recipes, err := s.loadRecipes()
	return err == nil && adjustments.Apply(recipes[index].Clone()) == nil
}

// CanBuildViews reports whether another process could build the selected views of the
// checkpoint at location.
func CanBuildViews(ctx context.Context, location string, selection *ViewSelection) bool {
	isPipe := func(name string) bool {
		info, err := os.Stat(name)
		return err == nil && !info.Mode().IsRegular() && !info.IsDir()
	}
	// A recipe in a pipe can be read only once, and a second open of a FIFO blocks.
	if slices.ContainsFunc(selection.Names, isPipe) {
		return false
	}
	source, err := openSource(ctx, location, selection, diffCacheSize)
	return err == nil && source.Close() == nil
}
