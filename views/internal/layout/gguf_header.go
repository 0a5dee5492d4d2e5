package layout

import (
	"fmt"
	"slices"
	"strings"

	"qfs/gguf"
	"qfs/views/internal/plan"
)

// quantizationVersion is the version of GGML's block layouts.
const quantizationVersion = uint32(2)

// buildSplits divides the tensors among files, and renders each file's name and header.
func (g *ggufContainer) buildSplits() (err error) {
	p := g.plan
	entries := make([]gguf.Tensor, len(p.Tensors))
	for i := range p.Tensors {
		tensor := &p.Tensors[i]
		entries[i] = gguf.Tensor{Name: tensor.Name, Dimensions: tensor.Dimensions, Size: tensor.Size()}
		if entries[i].Type, err = gguf.ParseType(tensor.Type.String()); err != nil {
			return err
		}
	}
	ends := []int{len(entries)}
	if limit := p.Recipe().SplitSize; limit > 0 {
		if ends, err = g.findSplitEnds(entries, limit); err != nil {
			return err
		}
	}
	start := 0
	for index, end := range ends {
		header, err := gguf.EncodeHeader(g.listMetadata(index, len(ends)), entries[start:end])
		if err != nil {
			return err
		}
		g.splits = append(g.splits, &ggufSplit{formatFileName(p, index, len(ends)), header, p.Tensors[start:end]})
		start = end
	}
	return nil
}

// findSplitEnds fills each file up to limit bytes, but with at least one tensor. It
// returns the index that follows each file's last tensor.
func (g *ggufContainer) findSplitEnds(entries []gguf.Tensor, limit int64) (ends []int, err error) {
	for end := 0; end < len(entries); ends = append(ends, end) {
		// The size of the split keys does not depend on the number of splits.
		emptyHeader, err := gguf.EncodeHeader(g.listMetadata(len(ends), 2), nil)
		if err != nil {
			return nil, err
		}
		headerBytes, tensorBytes := int64(len(emptyHeader)), int64(0)
		for start := end; end < len(entries); end++ {
			headerBytes += entries[end].EntrySize()
			if tensorBytes += gguf.AlignSize(entries[end].Size); gguf.AlignSize(headerBytes)+tensorBytes > limit && end > start {
				break
			}
		}
	}
	return ends, nil
}

// listMetadata returns the keys of one file. As in llama-gguf-split, only the first describes the model.
func (g *ggufContainer) listMetadata(splitIndex, splitCount int) (metadata []gguf.KeyValue) {
	if splitIndex == 0 {
		metadata = append(slices.Clone(g.metadata.Entries),
			gguf.KeyValue{Key: "general.quantization_version", Value: quantizationVersion},
			gguf.KeyValue{Key: "general.file_type", Value: g.plan.Mix.FileType})
	}
	if splitCount > 1 {
		metadata = append(metadata,
			gguf.KeyValue{Key: "split.no", Value: uint16(splitIndex)},
			gguf.KeyValue{Key: "split.count", Value: uint16(splitCount)},
			gguf.KeyValue{Key: "split.tensors.count", Value: int32(len(g.plan.Tensors))})
	}
	return metadata
}

// formatFileName follows GGUF's naming convention, as in "llama-1.7B-Q4_K_M.gguf". It uses
// the architecture as the model's name, so that it does not depend on the source's location.
func formatFileName(p *plan.GGUFPlan, splitIndex, splitCount int) string {
	var weightCount int64
	for i := range p.Tensors {
		weightCount += p.Tensors[i].CountWeights()
	}
	name := p.Model.Architecture + "-" + formatSizeLabel(weightCount) + "-" + strings.ToUpper(p.Mix.Name)
	if splitCount > 1 {
		// llama.cpp derives the names of the other files from this suffix.
		name += fmt.Sprintf("-%05d-of-%05d", splitIndex+1, splitCount)
	}
	return name + ".gguf"
}

// formatSizeLabel returns a count with at least two significant digits, such as "135M" or "8.0B".
func formatSizeLabel(weightCount int64) string {
	value, units := float64(weightCount)/1000, "KMBT"
	for value >= 999.5 && len(units) > 1 {
		value, units = value/1000, units[1:]
	}
	if value < 9.95 {
		return fmt.Sprintf("%.1f%c", value, units[0])
	}
	return fmt.Sprintf("%.0f%c", value, units[0])
}
