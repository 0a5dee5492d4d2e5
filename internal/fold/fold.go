// Package fold moves scale between the tensors of a model without changing its function.
//
// A fold multiplies the columns of some weights, its consumers, by one factor per input
// channel, and divides the tensors that produce the channel by it. A channel with large
// inputs thus gets large weights, which a quantizer rounds with a smaller relative error.
package fold

import (
	"cmp"
	"strconv"

	"qfs/internal/checkpoint"
	"qfs/internal/ggufmodel"
)

// Site is a set of tensors in which a fold is valid if all of them are scaled.
type Site struct {
	// Consumers are all the weights that read the channels.
	Consumers []*checkpoint.Module
	// Producer has one row per channel. It is nil if the channels are the output of a norm.
	Producer *checkpoint.Module
	// Tensor is the norm's weight, or Producer's bias if it has one.
	Tensor *checkpoint.Tensor
	// IsCached means that the channels are stored in the KV cache.
	IsCached bool

	// isMLPInput means that the consumers are the gate and up projections.
	isMLPInput bool
	// tensorOffset is 1 for a norm that multiplies by 1 + weight.
	tensorOffset float32
	// Each range of headSize channels is the input of groupSize adjacent ranges of columns.
	headSize, groupSize int
}

// traits describe the layers of a family.
type traits struct {
	// hasOffsetNorms means that a norm multiplies by 1 + weight.
	hasOffsetNorms bool
	// mlpNorm is llama.cpp's name of the norm before the MLP, if that is not ffn_norm.
	mlpNorm string
	// hasOwnCode means that the releases contain the code from which the loaders were ported.
	hasOwnCode bool
}

// families is indexed by the model_type of a text model. tests/interop/test_imatrix.py compares
// the logits of each with those of its folded form.
var families = map[string]traits{
	"llama": {}, "mistral": {}, "ministral3": {}, "mixtral": {},
	"qwen2": {}, "qwen2_moe": {}, "qwen3": {}, "qwen3_moe": {},
	"qwen3_next": qwenHybridTraits, "qwen3_5_text": qwenHybridTraits, "qwen3_5_moe_text": qwenHybridTraits,
	"deepseek_v2": {hasOwnCode: true}, "deepseek_v3": {hasOwnCode: true}, "glm4_moe_lite": {},
	"glm4_moe":    {mlpNorm: "post_attention_norm"},
	"gemma3_text": {hasOffsetNorms: true},
}

var qwenHybridTraits = traits{hasOffsetNorms: true, mlpNorm: "post_attention_norm"}

// FindSites returns the sites of model, which must describe c. It returns nil if its family has none.
func FindSites(c *checkpoint.Checkpoint, model *ggufmodel.Model) []*Site {
	familyTraits, ok := families[model.TextModelType()]
	// A model's own code can use a channel in any way.
	if !ok || !familyTraits.hasOwnCode && c.GetSetting("auto_map.AutoModelForCausalLM", "auto_map.AutoModel", "auto_map.AutoModelForImageTextToText").Exists() {
		return nil
	}
	f := &siteFinder{traits: familyTraits, model: model, parts: map[string][]ggufmodel.Part{}}
	for _, tensor := range model.Tensors {
		f.parts[tensor.Name] = tensor.Parts
	}
	for layer := range model.BlockCount - model.NextNCount {
		f.prefix = "blk." + strconv.Itoa(layer) + "."
		f.addNormSite("attn_norm", "attn_q", "attn_k", "attn_v")
		// Latent attention has one of the next two forms.
		f.addNormSite("attn_norm", "attn_q", "attn_kv_a_mqa")
		f.addNormSite("attn_norm", "attn_q_a", "attn_kv_a_mqa")
		f.addNormSite("attn_q_a_norm", "attn_q_b")
		// In a layer with experts, this norm also feeds the router, and there is no ffn_up.
		f.addNormSite(cmp.Or(f.mlpNorm, "ffn_norm"), "ffn_gate", "ffn_up")
		f.addValueSite()
		for _, suffix := range []string{"", "_shexp", "_exps"} {
			f.addUpSites(suffix)
		}
	}
	return f.sites
}

// siteFinder uses llama.cpp's tensor names, which are the same for all families.
type siteFinder struct {
	traits
	model  *ggufmodel.Model
	parts  map[string][]ggufmodel.Part
	prefix string
	sites  []*Site
}

// findSource returns the zero Part unless the layer has the tensor, with one source.
func (f *siteFinder) findSource(name string) ggufmodel.Part {
	if parts := f.parts[f.prefix+name]; len(parts) == 1 {
		return parts[0]
	}
	return ggufmodel.Part{}
}

// addNormSite adds nothing unless the layer has all of these tensors.
func (f *siteFinder) addNormSite(norm string, consumers ...string) {
	site := &Site{Tensor: f.findSource(norm + ".weight").Tensor, isMLPInput: consumers[0] == "ffn_gate", headSize: 1, groupSize: 1}
	if f.hasOffsetNorms {
		site.tensorOffset = 1
	}
	for _, name := range consumers {
		consumer := f.findSource(name + ".weight").Module
		if consumer == nil || site.Tensor == nil {
			return
		}
		site.Consumers = append(site.Consumers, consumer)
	}
	f.sites = append(f.sites, site)
}

func (f *siteFinder) addValueSite() {
	value, output := f.findSource("attn_v.weight").Module, f.findSource("attn_output.weight").Module
	if value != nil && output != nil {
		f.sites = append(f.sites, &Site{
			Consumers: []*checkpoint.Module{output}, Producer: value, Tensor: f.findSource("attn_v.bias").Tensor, IsCached: true,
			headSize: value.RowCount / f.model.KVHeadCount, groupSize: f.model.HeadCount / f.model.KVHeadCount,
		})
	}
}

// addUpSites adds one site for an MLP, or one per expert.
func (f *siteFinder) addUpSites(suffix string) {
	downParts := f.parts[f.prefix+"ffn_down"+suffix+".weight"]
	for expert, up := range f.parts[f.prefix+"ffn_up"+suffix+".weight"] {
		f.sites = append(f.sites, &Site{
			Consumers: []*checkpoint.Module{downParts[expert].Module}, Producer: up.Module,
			Tensor: f.findSource("ffn_up" + suffix + ".bias").Tensor, headSize: 1, groupSize: 1,
		})
	}
}

// getChannel returns the channel that a column of a consumer reads.
func (s *Site) getChannel(column int) int {
	if s.groupSize == 1 {
		return column
	}
	return column/(s.headSize*s.groupSize)*s.headSize + column%s.headSize
}
