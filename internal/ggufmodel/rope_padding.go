package ggufmodel

import (
	"math"

	"qfs/internal/checkpoint"
	"qfs/internal/transform"
)

// ropePadding is a run of zeros among the rotated values of each query and key.
type ropePadding struct{ offset, length int }

// padRope handles a YaRN ramp that contains no pair, as in Kimi K2, and reports whether it
// did. llama.cpp's ramp always spans a frequency ratio of 32, so it is placed on inserted
// pairs of zeros, which add nothing to an attention score.
func (b *builder) padRope(rope config, expected yarnScaling) bool {
	// A quantized KV cache needs keys of a multiple of 32 values.
	const pairAlignment = 16
	ramp, logStep := expected.computeRamp(), expected.getLogStep()
	keptCount := math.Floor(ramp[0]) + 1
	gapCount := pairAlignment * math.Ceil(math.Log(defaultBetaFast/defaultBetaSlow)/logStep/pairAlignment)

	// Adjacent pairs keep their frequency ratio, and the new factor undoes the shift of the last pairs.
	padded := expected.toLlamaCpp(b.Architecture)
	padded.pairCount += int(gapCount)
	padded.theta = math.Exp(logStep * float64(padded.pairCount))
	logFactor := math.Log(expected.factor) - float64(gapCount*logStep)
	padded.factor = math.Exp(logFactor)
	contextLength := 2 * math.Pi * defaultBetaFast * math.Exp(logStep*(keptCount-0.5))

	// The score's scale is divided by logFactor here, and by 10 + logFactor in llama.cpp.
	isWellConditioned := math.Abs(logFactor) > 0.01 && math.Abs(10+logFactor) > 0.1
	isStorable := contextLength < math.MaxInt32 && padded.theta < math.MaxFloat32 && gapCount <= float64(max(expected.pairCount, pairAlignment))
	if ramp[1] > keptCount || keptCount > float64(expected.pairCount) || !isWellConditioned || !isStorable {
		return false
	}
	padded.contextLength = int(contextLength)
	b.setYaRNParameters(padded)
	b.ropePadding = ropePadding{offset: 2 * int(keptCount), length: 2 * int(gapCount)}

	// llama.cpp multiplies a score by (1 + multiplier x logFactor)^2 / sqrt(length of a key).
	keyLength := b.getInt("qk_nope_head_dim") + 2*expected.pairCount
	magnitude := computeMagnitude(expected.factor, rope.getFloat("mscale_all_dim")) *
		math.Pow(float64(keyLength+b.ropePadding.length)/float64(keyLength), 0.25)
	b.set("rope.scaling.yarn_log_multiplier", (float64(magnitude)-1)/logFactor)
	b.addNote("each query and key has %d added zeros, because llama.cpp ignores beta_fast and beta_slow; its CUDA and Metal backends have no flash attention for that size",
		b.ropePadding.length)
	return true
}

// listTransforms pads each group of unrotatedSize rows and the rotatedSize rows after them.
func (p ropePadding) listTransforms(unrotatedSize, rotatedSize int) []transformFunc {
	if p.length == 0 {
		return nil
	}
	return []transformFunc{func(m checkpoint.Matrix) checkpoint.Matrix {
		return transform.InsertZeroRows(m, unrotatedSize+rotatedSize, unrotatedSize+p.offset, p.length)
	}}
}
