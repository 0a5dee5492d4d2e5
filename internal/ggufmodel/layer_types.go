package ggufmodel

import (
	"slices"

	"qfs/internal/jsonedit"
)

const (
	fullAttention    = "full_attention"
	slidingAttention = "sliding_attention"
	linearAttention  = "linear_attention"
)

// listPeriodicLayers returns, for each layer, whether it is not the last of a period.
func listPeriodicLayers(layerCount, period int) []bool {
	isLocal := make([]bool, layerCount)
	for index := range isLocal {
		isLocal[index] = (index+1)%period != 0
	}
	return isLocal
}

// readLayerTypes returns, for each layer, whether it has localType instead of full
// attention. Without layer_types, every defaultPeriod-th layer has full attention.
func (b *builder) readLayerTypes(localType string, defaultPeriod int) []bool {
	isLocal := listPeriodicLayers(b.layerCount, defaultPeriod)
	if !b.has("layer_types") {
		return isLocal
	}
	layerTypes := jsonedit.ToStrings(b.get("layer_types"))
	if len(layerTypes) != b.layerCount || slices.ContainsFunc(layerTypes, func(name string) bool { return name != localType && name != fullAttention }) {
		b.reject("layer_types", "expected %s or %s for each of the %d layers", localType, fullAttention, b.layerCount)
		return isLocal
	}
	for index, name := range layerTypes {
		isLocal[index] = name == localType
	}
	return isLocal
}

// findPeriod returns the period that gives isLocal, or 0. It prefers defaultPeriod.
func findPeriod(isLocal []bool, defaultPeriod int) int {
	for _, period := range []int{defaultPeriod, slices.Index(isLocal, false) + 1, len(isLocal) + 1} {
		if period > 0 && slices.Equal(isLocal, listPeriodicLayers(len(isLocal), period)) {
			return period
		}
	}
	return 0
}

// setSlidingWindow describes layers that alternate with configPeriod unless the config
// has layer_types. llama.cpp assumes assumedPeriod.
func (b *builder) setSlidingWindow(configPeriod, assumedPeriod int) {
	b.set("attention.sliding_window", b.getInt("sliding_window"))
	switch period := findPeriod(b.readLayerTypes(slidingAttention, configPeriod), assumedPeriod); {
	case period == assumedPeriod:
	case period == 1 && b.Architecture == "gemma3":
		b.set("attention.sliding_window", 0)
	case period <= 1:
		b.reject("layer_types", "llama.cpp needs sliding windows, with full attention at a regular interval")
	default:
		b.set("attention.sliding_window_pattern", period)
	}
}

// limitContextToWindow is for an architecture in which llama.cpp has no sliding window.
// Full attention gives the same result as long as the context fits the window.
func (b *builder) limitContextToWindow() {
	if window := b.getCount("sliding_window"); window > 0 && window < b.getInt("max_position_embeddings") {
		b.set("context_length", window)
		b.addNote("the context length is limited to sliding_window, %d tokens, because llama.cpp has no sliding window for this model type", window)
	}
}
