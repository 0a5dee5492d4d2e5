package ggufmix

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"qfs/quant"
)

// formatLayerTypes returns the bit width of one tensor in each layer, as digits.
func formatLayerTypes(mix string, model Model, suffix string) string {
	for layer := range model.BlockCount {
		model.TensorNames = append(model.TensorNames, fmt.Sprintf("blk.%d.%s.weight", layer, suffix))
	}
	var digits strings.Builder
	for _, elem := range Find(mix).ChooseTypes(&model) {
		fmt.Fprint(&digits, elem.Bits())
	}
	return digits.String()
}

func TestLayersGetTheTypesOfLlamaQuantize(t *testing.T) {
	small := Model{Architecture: "llama", BlockCount: 16, HeadCount: 32, KVHeadCount: 8}
	mixtral := Model{Architecture: "llama", BlockCount: 2, ExpertCount: 8}
	format80Layers := func(digit string) string {
		return "6666666666" + strings.Repeat(digit+digit+"6", 20) + "6666666666"
	}
	for _, testCase := range []struct {
		mix              string
		model            Model
		suffix, expected string
	}{
		{"q4_k_m", small, "attn_v", "6644644644644666"},
		{"q4_k_m", small, "attn_qkv", "6644644644644666"},
		{"q5_k_m", small, "ffn_down_shexp", "6655655655655666"},
		{"q4_k_m", small, "attn_v_b", "4444444444444444"},
		{"q4_0", small, "ffn_down", "4444444444444444"},
		{"q4_0", mixtral, "attn_k", "88"},
		{"q6_k", mixtral, "attn_v", "88"},
		{"q4_k_m", mixtral, "attn_output", "55"},
		{"q4_0", mixtral, "attn_output", "44"},
		{"f16", mixtral, "attn_v", "1616"},
		{"q4_k_m", Model{Architecture: "llama", BlockCount: 80, HeadCount: 64, KVHeadCount: 8}, "attn_v", format80Layers("5")},
		{"q4_k_m", Model{Architecture: "qwen2", BlockCount: 80, HeadCount: 64, KVHeadCount: 64}, "attn_v", format80Layers("5")},
		{"q4_k_m", Model{Architecture: "llama", BlockCount: 80, HeadCount: 64, KVHeadCount: 64}, "attn_v", format80Layers("4")},
	} {
		if actual := formatLayerTypes(testCase.mix, testCase.model, testCase.suffix); actual != testCase.expected {
			t.Errorf("%s of %s in %+v: %s, expected %s", testCase.suffix, testCase.mix, testCase.model, actual, testCase.expected)
		}
	}
}

func TestImportanceMatrixPromotesFirstDownProjections(t *testing.T) {
	model := Model{BlockCount: 16, HasImportanceMatrix: true, TensorNames: []string{"blk.1.ffn_down_exps.weight", "blk.2.ffn_down.weight", "blk.1.ffn_up.weight"}}
	if actual, expected := Find("q4_0").ChooseTypes(&model), []quant.Elem{quant.Q4_1, quant.Q4_0, quant.Q4_0}; !slices.Equal(actual, expected) {
		t.Errorf("types %v, expected %v", actual, expected)
	}
}

func TestTiedEmbeddingGetsTheOutputType(t *testing.T) {
	names := []string{embeddingName, outputName}
	for tensorCount, expected := range map[int][]quant.Elem{1: {quant.Q6K}, 2: {quant.Q4_0, quant.Q6K}} {
		if actual := Find("q4_0").ChooseTypes(&Model{TensorNames: names[:tensorCount]}); !slices.Equal(actual, expected) {
			t.Errorf("%v: %v, expected %v", names[:tensorCount], actual, expected)
		}
	}
}

func TestTypesFallBackToFitRows(t *testing.T) {
	types := []quant.Elem{quant.Q4K, quant.Q5K, quant.Q6K, quant.Q4_0, quant.BF16}
	for columnCount, expected := range map[int][]quant.Elem{
		512: types,
		960: {quant.Q5_0, quant.Q5_1, quant.Q8_0, quant.Q4_0, quant.BF16},
		100: {quant.F16, quant.F16, quant.F16, quant.F16, quant.BF16},
	} {
		for i, elem := range types {
			if actual := FitType(elem, columnCount); actual != expected[i] {
				t.Errorf("%s for %d columns: %s, expected %s", elem, columnCount, actual, expected[i])
			}
		}
	}
}
