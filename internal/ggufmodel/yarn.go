package ggufmodel

import (
	"math"

	"github.com/tidwall/gjson"
)

// These are the defaults of transformers. llama.cpp uses them whatever the file says,
// except for the architecture mistral3.
const defaultBetaFast, defaultBetaSlow = 32.0, 1.0

// yarnScaling keeps the frequencies of the first pairs of a head, divides those of the
// last pairs by factor, and interpolates on a ramp between them.
type yarnScaling struct {
	theta, factor, betaFast, betaSlow float64
	contextLength, pairCount          int
	// isTruncated means that the ramp starts and ends at whole pairs, as in llama.cpp.
	isTruncated bool
}

func (b *builder) readYaRN(rope config, rotatedSize int) yarnScaling {
	contextLength := rope.getInt("original_max_position_embeddings")
	s := yarnScaling{
		theta: rope.getFloat("rope_theta"), contextLength: contextLength, pairCount: rotatedSize / 2,
		factor:   rope.getFloatOr("factor", float64(b.getInt("max_position_embeddings"))/float64(contextLength)),
		betaFast: rope.getFloatOr("beta_fast", defaultBetaFast), betaSlow: rope.getFloatOr("beta_slow", defaultBetaSlow),
		isTruncated: rope.get("truncate").Type != gjson.False,
	}
	if s.theta <= 1 {
		rope.reject("rope_theta", "yarn needs more than 1")
	}
	if s.betaFast < s.betaSlow {
		rope.reject("beta_fast", "expected at least beta_slow, %v", s.betaSlow)
	}
	return s
}

// getLogStep returns the logarithm of the ratio between the frequencies of adjacent pairs.
func (s yarnScaling) getLogStep() float64 { return math.Log(s.theta) / float64(s.pairCount) }

// computeRamp returns the indexes of the pairs at which the ramp starts and ends.
func (s yarnScaling) computeRamp() (ramp [2]float64) {
	for i, rotationCount := range []float64{s.betaFast, s.betaSlow} {
		ramp[i] = math.Log(float64(s.contextLength)/(2*math.Pi*rotationCount)) / s.getLogStep()
	}
	if s.isTruncated {
		ramp = [2]float64{math.Floor(ramp[0]), math.Ceil(ramp[1])}
	}
	return [2]float64{max(ramp[0], 0), min(ramp[1], float64(2*s.pairCount-1))}
}

// computeMultiplier returns the factor by which the frequency of a pair changes.
func (s yarnScaling) computeMultiplier(pair int) float64 {
	ramp := s.computeRamp()
	progress := min(max((float64(pair)-ramp[0])/max(ramp[1]-ramp[0], 0.001), 0), 1)
	return 1 - progress + progress/s.factor
}

// toLlamaCpp returns the scaling that llama.cpp computes from the metadata of s.
func (s yarnScaling) toLlamaCpp(architecture string) yarnScaling {
	if s.isTruncated = true; architecture != "mistral3" {
		s.betaFast, s.betaSlow = defaultBetaFast, defaultBetaSlow
	}
	return s
}

// findEquivalentContext returns the original context length, if there is one, with which
// actual has the ramp of expected.
func findEquivalentContext(actual, expected yarnScaling) (contextLength int, ok bool) {
	startRatio, endRatio := actual.betaFast/expected.betaFast, actual.betaSlow/expected.betaSlow
	for _, ratio := range []float64{1, startRatio, endRatio} {
		actual.contextLength = int(min(max(math.Round(float64(expected.contextLength)*ratio), 1), math.MaxInt32))
		if expected.factor == 1 || actual.computeRamp() == expected.computeRamp() {
			return actual.contextLength, true
		}
	}
	return 0, false
}

// setYaRN makes llama.cpp compute the frequencies that transformers does, or rejects the model.
func (b *builder) setYaRN(rope config, rotatedSize int) {
	expected := b.readYaRN(rope, rotatedSize)
	if b.err != nil {
		return
	}
	b.set("rope.scaling.type", "yarn")
	b.setYaRNParameters(expected)
	b.setYaRNMagnitude(rope, expected.factor)

	actual, truncated := expected.toLlamaCpp(b.Architecture), expected
	truncated.isTruncated = true
	contextLength, hasEquivalent := findEquivalentContext(actual, expected)
	switch {
	case hasEquivalent && contextLength == expected.contextLength:
	case b.hasRopeFactors():
		b.ropeFactors = func() []float32 {
			factors := make([]float32, expected.pairCount)
			for pair := range factors {
				factors[pair] = float32(actual.computeMultiplier(pair) / expected.computeMultiplier(pair))
			}
			return factors
		}
	case hasEquivalent:
		actual.contextLength = contextLength
		b.setYaRNParameters(actual)
	case b.Architecture == "deepseek2" && b.padRope(rope, expected):
	case b.Architecture == "gpt-oss" && truncated == actual:
		b.addNote("llama.cpp rounds the range of YaRN's interpolated frequencies to whole pairs, as it does for every gpt-oss file")
	default:
		key := "truncate"
		if expected.betaFast != actual.betaFast {
			key = "beta_fast"
		} else if expected.betaSlow != actual.betaSlow {
			key = "beta_slow"
		}
		rope.reject(key, "transformers interpolates the frequencies of pairs %.4g, but llama.cpp would those of %.4g, whatever the file says",
			expected.computeRamp(), actual.computeRamp())
	}
}

func (b *builder) setYaRNParameters(s yarnScaling) {
	b.set("rope.freq_base", s.theta)
	b.set("rope.scaling.factor", s.factor)
	b.set("rope.scaling.original_context_length", s.contextLength)
	b.set("rope.scaling.yarn_beta_fast", s.betaFast)
	b.set("rope.scaling.yarn_beta_slow", s.betaSlow)
}

// computeMagnitude returns YaRN's correction of the length of a rotated pair.
func computeMagnitude(factor, mscale float64) float64 {
	return 1 + float64(0.1*mscale*math.Log(max(factor, 1)))
}

// setYaRNMagnitude makes llama.cpp scale the rotated values as transformers does.
func (b *builder) setYaRNMagnitude(rope config, factor float64) {
	mscale, mscaleAllDim := rope.getFloatOr("mscale", 0), rope.getFloatOr("mscale_all_dim", 0)
	expected, actual, key := computeMagnitude(factor, 1), computeMagnitude(factor, 1), "mscale"
	if mscale != 0 && mscaleAllDim != 0 {
		expected = computeMagnitude(factor, mscale) / computeMagnitude(factor, mscaleAllDim)
	}
	if rope.has("attention_factor") {
		expected, key = rope.getFloat("attention_factor"), "attention_factor"
	}
	switch {
	case b.Architecture == "deepseek2":
		actual = 1
		b.set("rope.scaling.yarn_log_multiplier", 0.1*rope.getFloat("mscale_all_dim"))
	case b.Architecture == "mistral3" && mscaleAllDim != 0:
		actual /= computeMagnitude(factor, mscaleAllDim)
		b.set("rope.scaling.yarn_log_multiplier", mscaleAllDim)
	}
	switch {
	case math.Abs(actual/expected-1) <= 1e-4:
	case b.Architecture == "deepseek2": // There, attn_factor also scales the unrotated values.
		rope.reject(key, "transformers scales the rotated values by %.4f, but llama.cpp would by %.4f", expected, actual)
	default:
		b.set("rope.scaling.attn_factor", expected/actual)
	}
}
