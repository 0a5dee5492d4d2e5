package ggufmodel

import (
	"slices"
	"strconv"
	"strings"
)

// readExpertCounts sets the number of routed experts, and the number used per token.
func (b *builder) readExpertCounts() {
	b.ExpertCount = b.getIntInRange(1, maxExpertCount, "num_local_experts", "num_experts", "n_routed_experts")
	b.set("expert_count", b.ExpertCount)
	b.set("expert_used_count", b.getIntInRange(1, b.ExpertCount, "num_experts_per_tok"))
}

// takeExperts returns one projection of every expert. names are its alternative spellings.
func (s scope) takeExperts(rowCount, columnCount int, names ...string) []Part {
	// One pass is several times faster than a search for each expert.
	parent := s.sourcePrefix + "experts"
	parts := make([]Part, s.ExpertCount)
	for _, module := range s.source.ListDescendants(parent) {
		indexText, name, _ := strings.Cut(module.Name[len(parent)+1:], ".")
		if !slices.Contains(names, name) {
			continue
		}
		if index, err := strconv.ParseUint(indexText, 10, 31); err == nil && int(index) < len(parts) && parts[index].Module == nil {
			parts[index] = s.useModule(module, rowCount, columnCount)
		}
	}
	if index := slices.Index(parts, Part{}); index >= 0 {
		s.failMissing(parent + "." + strconv.Itoa(index) + "." + names[0] + ".weight")
	}
	return parts
}

// addRoutedExperts adds the router and the experts in the scope.
func (s scope) addRoutedExperts(innerSize int) {
	s.addWeight("ffn_gate_inp", "gate", s.ExpertCount, s.hiddenSize).IsF32 = true
	addStack := func(target string, rowCount, columnCount int, names ...string) {
		s.add(target, []int{columnCount, rowCount, s.ExpertCount}, s.takeExperts(rowCount, columnCount, names...)...)
	}
	addStack("ffn_gate_exps.weight", innerSize, s.hiddenSize, "gate_proj", "w1")
	addStack("ffn_up_exps.weight", innerSize, s.hiddenSize, "up_proj", "w3")
	addStack("ffn_down_exps.weight", s.hiddenSize, innerSize, "down_proj", "w2")
}

// gatingFunction is a value of expert_gating_func.
type gatingFunction uint32

const (
	softmaxGating gatingFunction = 1
	sigmoidGating gatingFunction = 2
)

// deepSeekMoE is the mixture of experts of DeepSeek and GLM.
type deepSeekMoE struct {
	gating                                  gatingFunction
	denseLayerCount, innerSize, sharedCount int
}

func (b *builder) readDeepSeekMoE(gating gatingFunction, denseLayerCount int) deepSeekMoE {
	moe := deepSeekMoE{gating, denseLayerCount, b.getInt("moe_intermediate_size"), b.getInt("n_shared_experts")}
	b.readExpertCounts()
	b.requireSiLU()
	b.require("moe_layer_freq", 1.0)
	b.set("leading_dense_block_count", denseLayerCount)
	b.set("expert_feed_forward_length", moe.innerSize)
	b.set("expert_shared_count", moe.sharedCount)
	b.set("expert_gating_func", uint32(gating))
	b.set("expert_weights_scale", b.getFloat("routed_scaling_factor"))
	b.set("expert_weights_norm", b.getBool("norm_topk_prob"))
	b.set("expert_group_count", 1)
	b.set("expert_group_used_count", 1)
	if b.ExpertCount == 1 {
		b.reject("n_routed_experts", "llama.cpp needs at least 2")
	}
	if gating == sigmoidGating {
		b.require("scoring_func", "sigmoid")
		b.require("topk_method", "noaux_tc")
		b.readExpertGroups()
	}
	return moe
}

// readExpertGroups sets the groups that limit a token's experts.
func (b *builder) readExpertGroups() {
	groupCount := b.getIntInRange(1, b.ExpertCount, "n_group")
	usedCount := b.getIntInRange(1, groupCount, "topk_group")
	if usedCount == groupCount {
		return // One group is equivalent, and llama.cpp aborts if it has several and uses all.
	}
	if b.ExpertCount%groupCount != 0 || b.ExpertCount/groupCount < 2 {
		b.reject("n_group", "expected equal groups of at least 2 of the %d experts", b.ExpertCount)
	}
	b.set("expert_group_count", groupCount)
	b.set("expert_group_used_count", usedCount)
}

func (moe deepSeekMoE) addMLP(layer scope) {
	if layer.layerIndex < moe.denseLayerCount {
		layer.addDenseMLP()
		return
	}
	mlp := layer.enter("mlp")
	mlp.addRoutedExperts(moe.innerSize)
	if moe.gating == sigmoidGating {
		mlp.addVector("exp_probs_b.bias", "gate.e_score_correction_bias", mlp.ExpertCount)
	}
	mlp.enter("shared_experts").addGatedMLP("_shexp", moe.sharedCount*moe.innerSize, false)
}
