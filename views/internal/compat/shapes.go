// Package compat knows what vLLM and transformers accept: which shapes they
// reject or misread, and which views they mishandle.
package compat

import (
	"cmp"
	"fmt"

	"qfs/internal/checkpoint"
	"qfs/internal/family"
	"qfs/internal/format"
)

// Attention is the part of a model's config that constrains block sizes.
type Attention struct {
	headCount, kvHeadCount, headWidth int
	// A Mamba 2 layer's in_proj contains two parts of stateGroupCount times stateSize rows.
	stateGroupCount, stateSize int
}

// ReadAttention reads the head counts from a checkpoint's config.
func ReadAttention(c *checkpoint.Checkpoint) Attention {
	return Attention{
		headCount:   int(c.GetSetting("num_attention_heads").Int()),
		kvHeadCount: int(c.GetSetting("num_key_value_heads", "num_attention_heads").Int()),
		headWidth:   cmp.Or(int(c.GetSetting("head_dim").Int()), 128),

		stateGroupCount: int(c.GetSetting("n_groups", "mamba_n_groups", "mamba_ngroups").Int()),
		stateSize:       int(c.GetSetting("state_size", "ssm_state_size", "mamba_d_state").Int()),
	}
}

// Violation is a shape that a loader cannot load in some scheme. The zero value is none.
type Violation struct {
	Reason string
	// IsSilent means that vLLM misreads the shape without an error.
	IsVLLM, IsSilent bool
}

// CheckShapeConstraints checks a module in target for loaders on rankCount tensor-parallel ranks.
func CheckShapeConstraints(m *checkpoint.Module, target *format.Target, attention Attention, rankCount int) Violation {
	block := target.Block
	if target.Scheme.Spec().Loaders.TPULoader != "" || block.Cols == 0 {
		return Violation{}
	}
	isExpert := m.Role == family.RoutedExpert
	if m.Split == family.ByCols && (rankCount > 1 || isExpert) && m.ColumnCount%(rankCount*block.Cols) != 0 {
		return describePartialBlocks(m.ColumnCount, "columns", rankCount, block.Cols)
	}
	if target.HasZeroPoints() {
		return CheckZeroPointRows(m, attention, rankCount)
	}
	if block.Rows == 1 {
		return Violation{}
	}

	if stateRowCount, stateRankCount := attention.getStateRows(m, rankCount); stateRowCount%(stateRankCount*block.Rows) != 0 {
		return describePartialBlocks(stateRowCount, "rows", stateRankCount, block.Rows)
	}
	rowCount, rankCount := attention.getPartitionedRows(m, rankCount)
	isInnerPart := m.Parts != family.Single || m.Fusion != (family.Fusion{}) && !m.IsLastInFusion
	if (isInnerPart || m.Split != family.ByCols && (rankCount > 1 || isExpert)) && rowCount%(rankCount*block.Rows) != 0 {
		violation := describePartialBlocks(rowCount, "rows", rankCount, block.Rows)
		// vLLM turns its own check off for a fused linear layer.
		violation.IsSilent = isInnerPart && !isExpert
		return violation
	}
	return Violation{Reason: cmp.Or(checkInferredBlock(m.RowCount, block.Rows), checkInferredBlock(m.ColumnCount, block.Cols))}
}

// checkInferredBlock detects a length for which transformers, which derives the
// block size from the shape of the scales, derives another one.
func checkInferredBlock(length, blockLength int) string {
	if blockCount := (length + blockLength - 1) / blockLength; blockCount > 1 && length%blockLength != 0 && length%blockCount == 0 {
		return fmt.Sprintf("transformers would misread %d as %d blocks of %d", length, blockCount, length/blockCount)
	}
	return ""
}

// getPartitionedRows returns the rows that must be whole blocks, and the number of
// ranks that they are divided among.
func (a Attention) getPartitionedRows(m *checkpoint.Module, maxRankCount int) (rowCount, rankCount int) {
	totalHeadCount := a.headCount + 2*a.kvHeadCount
	switch {
	case m.Split == family.Replicated || m.Split == family.ByCols:
		return m.RowCount, 1
	case m.Parts == family.GateUp:
		return m.RowCount / 2, maxRankCount
	case m.Parts == family.QKV && a.headCount > 0 && a.kvHeadCount > 0 && a.headCount+a.kvHeadCount < m.RowCount && m.RowCount%totalHeadCount == 0:
		// The query rows are a multiple of the key rows.
		return m.RowCount / totalHeadCount * a.kvHeadCount, min(maxRankCount, a.kvHeadCount)
	case m.Split == family.ByKVHeads && a.kvHeadCount > 0:
		return m.RowCount, min(maxRankCount, a.kvHeadCount)
	}
	return m.RowCount, maxRankCount
}

// getStateRows is getPartitionedRows for a state part of a Mamba 2 in_proj. Any other module has 0 such rows.
func (a Attention) getStateRows(m *checkpoint.Module, maxRankCount int) (rowCount, rankCount int) {
	if _, leaf := family.SplitName(m.Name); leaf != "in_proj" || a.stateGroupCount <= 0 {
		return 0, 1
	}
	return a.stateGroupCount * a.stateSize, min(maxRankCount, a.stateGroupCount)
}

func describePartialBlocks(length int, dimension string, rankCount, blockLength int) Violation {
	reason := fmt.Sprintf("vLLM fuses this group, and %d %s are not whole blocks of %d", length, dimension, blockLength)
	if rankCount > 1 {
		reason = fmt.Sprintf("vLLM needs %d %s to be whole blocks of %d on each of %d ranks", length, dimension, blockLength, rankCount)
	}
	return Violation{Reason: reason, IsVLLM: true}
}
