package compat

import (
	"fmt"
	"slices"

	"qfs/internal/checkpoint"
	"qfs/internal/family"
	"qfs/internal/format"
)

const (
	// maxUsualRankCount is assumed if the recipe does not give the number of ranks.
	maxUsualRankCount = 8
	// cpuKernelRowCount divides the rows of every layer that vLLM's CPU kernel for packed integers accepts.
	cpuKernelRowCount = 32
)

// ExplainSymmetric returns why some loader takes a module in target only without zero
// points, or "". rankCount is 0 if the number of tensor-parallel ranks is unknown.
func ExplainSymmetric(m *checkpoint.Module, target *format.Target, attention Attention, rankCount int) string {
	switch {
	case m.Role == family.RoutedExpert || m.Traits.Has(family.Merged|family.Collected):
		// SGLang's Triton kernel, its only one on ROCm, has none either.
		return "transformers loads no zero points for experts"
	case m.Role == family.SharedExpert:
		return "engines may fuse it with the routed experts"
	case m.Role == family.Embedding:
		return "vLLM's packed embedding has no zero points"
	case !slices.Contains(target.Scheme.Spec().GroupWidths, target.Block.Cols):
		return fmt.Sprintf("Marlin and Machete take no zero points in groups of %d", target.Block.Cols)
	case rankCount > 0:
		return CheckZeroPointRows(m, attention, rankCount).Reason
	}
	for rankCount = 1; rankCount <= maxUsualRankCount; rankCount *= 2 {
		if violation := CheckZeroPointRows(m, attention, rankCount); violation.Reason != "" {
			return violation.Reason
		}
	}
	return ""
}

// CheckZeroPointRows detects a part of a fused layer, or a rank's partition, that ends
// within a word of zero points. vLLM rounds such an offset down without an error.
func CheckZeroPointRows(m *checkpoint.Module, attention Attention, maxRankCount int) Violation {
	rowCount, rankCount := attention.getPartitionedRows(m, maxRankCount)
	if stateRowCount, stateRankCount := attention.getStateRows(m, maxRankCount); stateRowCount%(stateRankCount*format.ZeroPointsPerWord) != 0 {
		rowCount, rankCount = stateRowCount, stateRankCount
	}
	if rowCount%rankCount != 0 || rowCount/rankCount%format.ZeroPointsPerWord == 0 {
		return Violation{}
	}
	reason := fmt.Sprintf("vLLM needs zero points for a multiple of %d rows, not %d", format.ZeroPointsPerWord, rowCount/rankCount)
	if rankCount > 1 {
		reason += fmt.Sprintf(" on each of %d ranks", rankCount)
	}
	return Violation{Reason: reason, IsVLLM: true, IsSilent: rankCount > 1 || m.Parts != family.Single || m.Fusion != (family.Fusion{})}
}

// FitsCPUKernel reports whether vLLM on a CPU accepts a fused group as packed integers.
func FitsCPUKernel(group []*checkpoint.Module) bool {
	rowCount := 0
	for _, m := range group {
		rowCount += m.RowCount
	}
	return rowCount%cpuKernelRowCount == 0
}

// PackingBreaksTransformers reports whether transformers cannot load a model in which m
// is packed. mergesUnpacked means that it merges some unpacked weight at load.
func PackingBreaksTransformers(m *checkpoint.Module, architecture *family.Architecture, mergesUnpacked bool) bool {
	if m.Traits.Has(family.Merged) {
		return mergesUnpacked || architecture.Flags.Has(family.CollectsTensors)
	}
	return m.Traits.Has(family.ReadsWeight) || m.Traits.Has(family.TransformersStacks) && !architecture.Flags.Has(family.ExpertsAsLinears)
}

// findUntiledLayer describes a linear layer of packed integers that no thread tile of
// Marlin divides, or returns "". vLLM pads such a layer, and SGLang does not.
func (v *View) findUntiledLayer() string {
	fusedRowCounts := map[family.Fusion]int{}
	for m, target := range v.iterateTargets() {
		if target.Scheme.Spec().Loaders.MarlinKernels && m.Experts == "" {
			fusedRowCounts[m.Fusion] += m.RowCount
		}
	}
	for m, target := range v.iterateTargets() {
		if !target.Scheme.Spec().Loaders.MarlinKernels || m.Experts != "" {
			continue
		}
		rowCount := m.RowCount
		if m.Fusion != (family.Fusion{}) {
			rowCount = fusedRowCounts[m.Fusion]
		}
		if (rowCount%64 != 0 || m.ColumnCount%128 != 0) && (rowCount%128 != 0 || m.ColumnCount%64 != 0) {
			return fmt.Sprintf("its kernel has no tile for the %dx%d layer of %s; --keep leaves it unquantized", rowCount, m.ColumnCount, m.Name)
		}
	}
	return ""
}
