package ggufmodel

import (
	"math"

	"github.com/tidwall/gjson"

	"qfs/internal/jsonedit"
)

// findRope returns the rope settings under their old or new name.
func (b *builder) findRope() config {
	if old := b.getObject("rope_scaling"); len(old.object.Map()) > 0 {
		return b.addRopeDefaults(old)
	}
	rope := b.getObject("rope_parameters")
	if rope.object.Type == gjson.Null {
		rope.object = jsonedit.GetMember(b.defaults, "rope_parameters")
	}
	return b.addRopeDefaults(rope)
}

// addRopeDefaults makes rope fall back to the settings that old configs have beside it.
func (b *builder) addRopeDefaults(rope config) config {
	defaults := jsonedit.Object{"original_max_position_embeddings": b.getInt("max_position_embeddings")}
	for _, key := range []string{"rope_theta", "partial_rotary_factor", "original_max_position_embeddings"} {
		if b.has(key) {
			defaults[key] = b.getFloat(key)
		}
	}
	rope.defaults = gjson.ParseBytes(jsonedit.Marshal(defaults))
	return rope
}

// getRopeType returns the type of scaling, and the key that has it.
func getRopeType(rope config) (ropeType, key string) {
	for _, key := range []string{"rope_type", "type"} {
		if rope.has(key) {
			return rope.get(key).String(), key
		}
	}
	return "default", "rope_type"
}

// setFullRope is setRope for a family that rotates whole heads.
func (b *builder) setFullRope(rope config) {
	rope.require("partial_rotary_factor", 1.0)
	b.setRope(rope, b.headSize)
}

// setPartialRope is setRope for a family that has partial_rotary_factor.
func (b *builder) setPartialRope(rope config) {
	factor := rope.getFloat("partial_rotary_factor")
	if factor > 1 {
		rope.reject("partial_rotary_factor", "expected at most 1")
	}
	rotatedSize := int(float64(b.headSize) * min(factor, 1))
	b.set("rope.dimension_count", rotatedSize)
	b.setRope(rope, rotatedSize)
}

// setRope sets the base and the scaling. rotatedSize values of each head are rotated.
func (b *builder) setRope(rope config, rotatedSize int) {
	if rotatedSize == 0 || rotatedSize%2 != 0 {
		b.reject("head_dim", "rope would rotate %d values of each head; expected a positive even number", rotatedSize)
	}
	b.set("rope.freq_base", rope.getFloat("rope_theta"))
	switch ropeType, key := getRopeType(rope); {
	case ropeType == "default", ropeType == "dynamic": // Dynamic scaling starts beyond the context length.
	case ropeType == "linear":
		b.set("rope.scaling.type", ropeType)
		b.set("rope.scaling.factor", rope.getFloat("factor"))
	case ropeType == "yarn":
		b.setYaRN(rope, rotatedSize)
	case ropeType == "llama3" && b.hasRopeFactors():
		scaling := readLlama3Scaling(rope)
		b.ropeFactors = func() []float32 { return scaling.computeFactors(rotatedSize) }
	default:
		rope.reject(key, "GGUF views support default, dynamic, linear and yarn, and llama3 for Llama and Mistral")
	}
}

// hasRopeFactors reports whether llama.cpp reads rope_freqs for the architecture.
func (b *builder) hasRopeFactors() bool {
	return b.Architecture == "llama" || b.Architecture == "mistral3"
}

// llama3Scaling divides low frequencies by factor, and interpolates up to high ones.
type llama3Scaling struct{ theta, factor, low, high, contextLength float64 }

func readLlama3Scaling(rope config) llama3Scaling {
	scaling := llama3Scaling{
		theta: rope.getFloat("rope_theta"), factor: rope.getFloat("factor"),
		low: rope.getFloat("low_freq_factor"), high: rope.getFloat("high_freq_factor"),
		contextLength: float64(rope.getInt("original_max_position_embeddings")),
	}
	if scaling.high <= scaling.low {
		rope.reject("high_freq_factor", "expected more than low_freq_factor, %v", scaling.low)
	}
	return scaling
}

// computeFactors returns the divisor of each frequency. Every step rounds to float32
// as in llama.cpp's converter, and the conversions prevent fused operations.
func (s llama3Scaling) computeFactors(rotatedSize int) []float32 {
	factors := make([]float32, rotatedSize/2)
	for index := range factors {
		exponent := float32(2*index) / float32(rotatedSize)
		frequency := 1 / float32(math.Pow(float64(float32(s.theta)), float64(exponent)))
		wavelength := float32(1 / frequency * float32(2*math.Pi))
		switch {
		case wavelength < float32(s.contextLength/s.high):
			factors[index] = 1
		case wavelength > float32(s.contextLength/s.low):
			factors[index] = float32(s.factor)
		default:
			smooth := (float32(1/wavelength*float32(s.contextLength)) - float32(s.low)) / float32(s.high-s.low)
			factors[index] = 1 / ((1-smooth)/float32(s.factor) + smooth)
		}
	}
	return factors
}
