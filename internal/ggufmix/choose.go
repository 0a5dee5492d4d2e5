package ggufmix

import (
	"slices"
	"strconv"
	"strings"

	"qfs/quant"
)

// Model is what a mix depends on.
type Model struct {
	// Architecture is the value of general.architecture.
	Architecture                                    string
	BlockCount, HeadCount, KVHeadCount, ExpertCount int
	TensorNames                                     []string
	HasImportanceMatrix                             bool
}

// is70B is true for the models that llama.cpp classifies as 70B.
func (m *Model) is70B() bool {
	return m.BlockCount == 80 && (m.Architecture == "qwen2" || m.Architecture == "llama" && m.HeadCount != m.KVHeadCount)
}

const (
	outputName    = "output.weight"
	embeddingName = "token_embd.weight"
	// mixtralExpertCount selects more bits for attention, which is a small part of such a model.
	mixtralExpertCount = 8
)

// splitName returns 3 and "attn_v.weight" for "blk.3.attn_v.weight", and -1 for a tensor of no layer.
func splitName(name string) (layer int, suffix string) {
	rest, isInLayer := strings.CutPrefix(name, "blk.")
	layerText, suffix, _ := strings.Cut(rest, ".")
	if layer, err := strconv.Atoi(layerText); isInLayer && err == nil {
		return layer, suffix
	}
	return -1, name
}

func isValueProjection(suffix string) bool {
	return suffix == "attn_v.weight" || suffix == "attn_qkv.weight" || suffix == "attn_kv_b.weight"
}

// isPromoted selects the first and last eighths of count layers, and every third one between.
func isPromoted(index, count int) bool {
	return index < count/8 || index >= 7*count/8 || (index-count/8)%3 == 2
}

// ChooseTypes returns the type of each of model.TensorNames, before [FitType]. The
// result is meaningless for a tensor that must stay F32.
func (m *Mix) ChooseTypes(model *Model) []quant.Elem {
	c := chooser{Mix: m, model: model, hasOutput: slices.Contains(model.TensorNames, outputName)}
	for _, name := range model.TensorNames {
		if layer, suffix := splitName(name); isValueProjection(suffix) {
			c.valueLayers = append(c.valueLayers, layer)
		}
	}
	slices.Sort(c.valueLayers)
	types := make([]quant.Elem, len(model.TensorNames))
	for i, name := range model.TensorNames {
		types[i] = c.chooseType(name)
	}
	return types
}

type chooser struct {
	*Mix
	model     *Model
	hasOutput bool
	// valueLayers are the sorted indexes of the layers that have a value projection.
	valueLayers []int
}

func (c *chooser) chooseType(name string) quant.Elem {
	layer, suffix := splitName(name)
	isMixtral := c.model.ExpertCount == mixtralExpertCount
	switch {
	case !c.DefaultType.IsGGMLBlock() || c.DefaultType == quant.Q8_0:
	case name == outputName, name == embeddingName && !c.hasOutput:
		return quant.Q6K
	case isMixtral && (isValueProjection(suffix) || suffix == "attn_k.weight"):
		return quant.Q8_0
	case isValueProjection(suffix):
		if index, _ := slices.BinarySearch(c.valueLayers, layer); c.promotesLayers && isPromoted(index, len(c.valueLayers)) {
			return quant.Q6K
		}
		if c.DefaultType == quant.Q4K && c.model.is70B() {
			return quant.Q5K
		}
	case strings.HasPrefix(suffix, "ffn_down") && c.promotesLayers && isPromoted(layer, c.model.BlockCount):
		return quant.Q6K
	case strings.HasPrefix(suffix, "ffn_down") && c.DefaultType == quant.Q4_0 && c.model.HasImportanceMatrix && layer < c.model.BlockCount/8:
		return quant.Q4_1
	case isMixtral && suffix == "attn_output.weight" && c.DefaultType == quant.Q4K:
		return quant.Q5K
	}
	return c.DefaultType
}
