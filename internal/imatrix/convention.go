package imatrix

import (
	"regexp"
	"strconv"
	"strings"

	"qfs/internal/checkpoint"
	"qfs/internal/family"
	"qfs/internal/ggufmodel"
)

// conventionalNames maps a module's name within its layer to llama.cpp's. An index of an expert is #.
var conventionalNames = map[string]string{
	"self_attn.q_proj": "attn_q", "self_attn.k_proj": "attn_k", "self_attn.v_proj": "attn_v", "self_attn.qkv_proj": "attn_qkv",
	"self_attn.o_proj": "attn_output", "self_attn.q_a_proj": "attn_q_a", "self_attn.q_b_proj": "attn_q_b",
	"self_attn.kv_a_proj_with_mqa": "attn_kv_a_mqa",

	"mlp.gate_proj": "ffn_gate", "mlp.up_proj": "ffn_up", "mlp.gate_up_proj": "ffn_up", "mlp.down_proj": "ffn_down",
	"mlp.gate": "ffn_gate_inp", "mlp.router": "ffn_gate_inp",
	"mlp.experts.#.gate_proj": "ffn_gate_exps", "mlp.experts.#.up_proj": "ffn_up_exps", "mlp.experts.#.down_proj": "ffn_down_exps",
	"mlp.experts.#.w1": "ffn_gate_exps", "mlp.experts.#.w3": "ffn_up_exps", "mlp.experts.#.w2": "ffn_down_exps",
	"mlp.shared_expert.gate_proj": "ffn_gate_shexp", "mlp.shared_expert.up_proj": "ffn_up_shexp", "mlp.shared_expert.down_proj": "ffn_down_shexp",
}

var (
	layerPattern  = regexp.MustCompile(`^(?:model\.|language_model\.)*layers\.(\d{1,4})\.(.+)$`)
	expertPattern = regexp.MustCompile(`\.experts\.(\d{1,4})\.`)
	synonyms      = strings.NewReplacer("block_sparse_moe.", "mlp.", "feed_forward.", "mlp.", "shared_experts.", "shared_expert.")
)

// AssignByConvention is [File.Assign] for a checkpoint that has no GGUF description. It covers
// the modules with the names that most families use, whose columns llama.cpp does not reorder.
func (f *File) AssignByConvention(c *checkpoint.Checkpoint) (*Calibration, error) {
	model := &ggufmodel.Model{BlockCount: int(min(max(c.GetSetting("num_hidden_layers").Int(), 0), maxEntryCount))}
	tensors, isPartial, partCount := map[string]*ggufmodel.Tensor{}, false, 0
	for _, m := range c.Modules {
		name, expert := findConventionalName(m.Name)
		if name == "" {
			isPartial = isPartial || m.Role != family.Embedding && m.Role != family.Head && m.Role != family.Tower
			continue
		}
		tensor := tensors[name]
		if tensor == nil {
			tensor = &ggufmodel.Tensor{Name: name, Dimensions: []int{m.ColumnCount, m.RowCount, 0}}
			tensors[name], model.Tensors = tensor, append(model.Tensors, tensor)
		}
		addedCount := max(expert+1-len(tensor.Parts), 0)
		if partCount += addedCount; partCount > len(c.Modules) {
			return nil, f.errorf("does not apply: the checkpoint lacks experts before %s", m.Name)
		}
		tensor.Parts = append(tensor.Parts, make([]ggufmodel.Part, addedCount)...)
		if tensor.Parts[expert].Module != nil || m.ColumnCount != tensor.Dimensions[0] || m.RowCount != tensor.Dimensions[1] {
			return nil, f.errorf("does not apply: %s conflicts with another module as llama.cpp's %s", m.Name, name)
		}
		tensor.Parts[expert], tensor.Dimensions[2] = ggufmodel.Part{Matrix: m.Matrix, Module: m}, len(tensor.Parts)
	}
	if model.Tensors == nil || model.BlockCount == 0 {
		return nil, f.errorf("does not apply: qfs does not know llama.cpp's tensor names for model type %q", c.Architecture.Type)
	}
	return f.assign(model, isPartial)
}

// findConventionalName returns "" if the module has no conventional name.
func findConventionalName(moduleName string) (tensorName string, expert int) {
	match := layerPattern.FindStringSubmatch(moduleName)
	if match == nil {
		return "", 0
	}
	leaf := synonyms.Replace(match[2])
	if expertMatch := expertPattern.FindStringSubmatch(leaf); expertMatch != nil {
		expert, _ = strconv.Atoi(expertMatch[1]) // it has only digits
		leaf = strings.Replace(leaf, expertMatch[0], ".experts.#.", 1)
	}
	if conventionalNames[leaf] == "" {
		return "", 0
	}
	return "blk." + match[1] + "." + conventionalNames[leaf] + ".weight", expert
}
