package family

import (
	"slices"
	"strings"
)

// The rules in this file classify modules that the generated table does not list:
// those of remote code, and layers such as drafters that no loader builds by default.

// projection describes how loaders handle a linear layer of a given name.
type projection struct {
	role  Role
	split Split
	// fusion names the matrix that vLLM builds from this and its siblings.
	fusion string
	last   bool
	parts  Parts
	traits Trait
}

// projections is keyed by the last component of a module name. The role is that of
// a module outside any experts.
var projections = map[string]projection{
	"q_proj":   {role: Attention, split: ByRows, fusion: "qkv_proj"},
	"k_proj":   {role: Attention, split: ByKVHeads, fusion: "qkv_proj"},
	"v_proj":   {role: Attention, split: ByKVHeads, fusion: "qkv_proj", last: true},
	"wq":       {role: Attention, split: ByRows, fusion: "qkv_proj"},
	"wk":       {role: Attention, split: ByKVHeads, fusion: "qkv_proj"},
	"wv":       {role: Attention, split: ByKVHeads, fusion: "qkv_proj", last: true},
	"qkv_proj": {role: Attention, split: ByRows, parts: QKV},
	"o_proj":   {role: Attention, split: ByCols},
	"out_proj": {role: Attention, split: ByCols},
	"wo":       {role: Attention, split: ByCols},

	// Latent attention: DeepSeek, GLM and Kimi.
	"q_a_proj":           {role: Attention, fusion: "fused_qkv_a_proj"},
	"kv_a_proj_with_mqa": {role: Attention, fusion: "fused_qkv_a_proj", last: true},
	"q_b_proj":           {role: Attention, split: ByRows},
	"kv_b_proj":          {role: Attention, split: ByRows},
	"wq_a":               {role: Attention, fusion: "fused_qkv_a_proj"},
	"wkv":                {role: Attention, fusion: "fused_qkv_a_proj", last: true},
	"kv_proj":            {role: Attention, fusion: "fused_qkv_a_proj", last: true},
	"wq_b":               {role: Attention, split: ByRows},
	"wo_a":               {role: Attention, split: ByRows},
	"wo_b":               {role: Attention, split: ByCols},
	"o_a_proj":           {role: Attention, split: ByRows},
	"o_b_proj":           {role: Attention, split: ByCols},

	// Linear attention: Qwen3-Next, Qwen3.5, MiniMax and Kimi.
	"in_proj_qkv":  {role: Attention, split: ByRows, fusion: "in_proj_qkvz"},
	"in_proj_z":    {role: Attention, split: ByRows, fusion: "in_proj_qkvz", last: true},
	"in_proj_qkvz": {role: Attention, split: ByRows},
	"output_gate":  {role: Attention, split: ByRows},
	"in_proj_b":    {role: NeverQuantized, fusion: "in_proj_ba"},
	"in_proj_a":    {role: NeverQuantized, fusion: "in_proj_ba", last: true},
	"in_proj_ba":   {role: NeverQuantized},
	"b_proj":       {role: NeverQuantized, fusion: "qkv_proj"},
	"f_a_proj":     {role: NeverQuantized, fusion: "qkv_proj"},
	"f_b_proj":     {role: NeverQuantized},
	"g_a_proj":     {role: NeverQuantized},
	"g_b_proj":     {role: NeverQuantized},

	"gate_proj":    {role: MLP, split: ByRows, fusion: "gate_up_proj"},
	"up_proj":      {role: MLP, split: ByRows, fusion: "gate_up_proj", last: true},
	"w1":           {role: MLP, split: ByRows, fusion: "gate_up_proj"},
	"w3":           {role: MLP, split: ByRows, fusion: "gate_up_proj", last: true},
	"gate_up_proj": {role: MLP, split: ByRows, parts: GateUp},
	"down_proj":    {role: MLP, split: ByCols},
	"w2":           {role: MLP, split: ByCols},

	"lm_head":            {role: Head, split: ByRows},
	"head":               {role: Head, split: ByRows},
	"output":             {role: Head, split: ByRows},
	"output_layer":       {role: Head, split: ByRows},
	"gate":               {role: Router},
	"router":             {role: Router},
	"shared_expert_gate": {role: Router},
	"weights_proj":       {role: NeverQuantized},
	"eh_proj":            {role: Drafter},
	"fc":                 {role: Drafter},
	"wte":                {role: Embedding},
	"wpe":                {role: Embedding},
	"shared":             {role: Embedding},
}

// qualifiedProjections is keyed by parent.leaf, for leaf names that are ambiguous alone.
var qualifiedProjections = map[string]projection{
	// Phi.
	"self_attn.dense": {role: Attention, split: ByCols},
	"mlp.fc1":         {role: MLP, split: ByRows},
	"mlp.fc2":         {role: MLP, split: ByCols},

	// DeepSeek's sparse-attention indexer is replicated on every rank.
	"indexer.wk":   {role: Attention, traits: OnlyBlockFP8},
	"indexer.wq_b": {role: Attention},

	// Mistral's native format.
	"attention.wq": {role: Attention, split: ByRows, fusion: "qkv_proj", traits: PermutedRows},
	"attention.wk": {role: Attention, split: ByKVHeads, fusion: "qkv_proj", traits: PermutedRows},
}

// rolePrefixes assigns role to every module with a name component that starts
// with prefix, regardless of the leaf name.
var rolePrefixes = []struct {
	prefix string
	role   Role
}{
	{"visual", Tower}, {"vision", Tower}, {"audio", Tower}, {"speech", Tower}, {"image", Tower},
	{"multi_modal_projector", Tower}, {"mm_projector", Tower}, {"patch_merge", Tower},
	{"embed_vision", Tower}, {"embed_audio", Tower}, {"mm_whisper", Tower},
	{"vpm", Tower}, {"apm", Tower}, {"resampler", Tower},
	{"router", Router},
	{"compressor", NeverQuantized}, {"per_layer", NeverQuantized}, {"laurel", NeverQuantized}, {"altup", NeverQuantized},
	{"candidate_selector", Selector},
}

// languageModelRoots are the prefixes under which multimodal checkpoints store their
// language model. Every projection outside it belongs to a tower.
var languageModelRoots = []string{"llm.", "language_model.", "model.language_model.", "thinker.model."}

var routingBiases = []string{"e_score_correction_bias", "expert_bias", ".gate.bias", ".router.bias"}

// classifyByName returns the class that the components of a module's name imply.
func classifyByName(components []string) Class {
	leaf := components[len(components)-1]
	if strings.Contains(leaf, "emb") {
		return Class{Role: Embedding}
	}
	for _, component := range components {
		for _, rolePrefix := range rolePrefixes {
			if strings.HasPrefix(component, rolePrefix.prefix) {
				return Class{Role: rolePrefix.role}
			}
		}
	}
	entry, ok := qualifiedProjections[strings.Join(components[max(len(components)-2, 0):], ".")]
	if !ok {
		entry = projections[leaf]
	}
	class := Class{Role: entry.role, Split: entry.split, Parts: entry.parts, Traits: entry.traits, IsLastInFusion: entry.last}
	class.Fusion.Name = entry.fusion
	switch {
	case class.Role == MLP && slices.ContainsFunc(components, func(c string) bool { return strings.HasPrefix(c, "shared_expert") }):
		class.Role = SharedExpert
	case class.Role == Unknown && strings.Contains(leaf, "conv"):
		class.Role = Convolution
	}
	return class
}

// IsRoutingBias reports whether a tensor affects expert routing, so that
// rounding it would change the model.
func IsRoutingBias(tensorName string) bool {
	return slices.ContainsFunc(routingBiases, func(suffix string) bool { return strings.HasSuffix(tensorName, suffix) })
}
