package views

import (
	"bytes"
	"strings"
	"testing"

	"qfs/internal/synth"
	"qfs/tensorcodec"
)

// 65504 rounds up to 2^16, which is finite in BF16 but not in F16.
func TestMaximumWeightsOfAnF16ModelDecodeBelowInfinity(t *testing.T) {
	const weightName = "model.layers.0.mlp.down_proj.weight"
	files := generateCheckpoint(t, synth.Llama(smallSize).F16())
	shard := files["model.safetensors"].Data
	for _, tensor := range must(tensorcodec.ReadHeader(bytes.NewReader(shard), int64(len(shard)))).Tensors {
		if tensor.Name == weightName {
			copy(shard[tensor.Offset:], strings.Repeat("\xff\x7b", int(tensor.Elements())))
		}
	}
	for name, expectedBF16 := range map[string]string{"mxfp4": "\x40\x47", "mxfp8": "\x70\x47"} { // 49152 and 61440
		decoded := buildView(t, copyToMemory(t, buildView(t, files, name)), "bf16")
		if actual := readTensors(decoded)[weightName].data; !bytes.HasPrefix(actual, []byte(expectedBF16)) {
			t.Errorf("%s: 65504 decodes to the BF16 bytes %x, expected %x", name, actual[:2], expectedBF16)
		}
	}
}
