package synth

import (
	"bytes"
	"encoding/binary"
	"math"
	"os"
	"path/filepath"
	"testing"

	"qfs/tensorcodec"
)

// writeAndReadBack returns each tensor's bytes, located with the header parser.
func writeAndReadBack(t *testing.T, c Checkpoint) map[string][]byte {
	t.Helper()
	directory := t.TempDir()
	if err := c.Write(directory); err != nil {
		t.Fatal(err)
	}
	shards, _ := filepath.Glob(filepath.Join(directory, "*.safetensors"))
	tensors := map[string][]byte{}
	for _, shard := range shards {
		data, err := os.ReadFile(shard)
		if err != nil {
			t.Fatal(err)
		}
		header, err := tensorcodec.ReadHeader(bytes.NewReader(data), int64(len(data)))
		if err != nil {
			t.Fatal(err)
		}
		for _, tensor := range header.Tensors {
			tensors[tensor.Name] = data[tensor.Offset:][:tensor.Size]
		}
	}
	if len(tensors) != len(c.Tensors) {
		t.Fatalf("read %d tensors, expected %d", len(tensors), len(c.Tensors))
	}
	return tensors
}

func TestValuesDoNotDependOnSharding(t *testing.T) {
	for _, c := range []Checkpoint{
		Llama(Tiny).F32(), MoE(Tiny).BlockFP8(), MoE(Tiny).ModelOptNVFP4(),
		Qwen35(Tiny).F16(), Llama4(Tiny), GPTOSS(Tiny), DeepSeekV4(Tiny),
	} {
		unsharded := writeAndReadBack(t, c)
		for name, data := range writeAndReadBack(t, c.WithShardCount(3)) {
			if !bytes.Equal(data, unsharded[name]) {
				t.Errorf("%s: %s differs", c.Config["model_type"], name)
			}
		}
	}
}

func TestWeightsAreSeededAndNormallyDistributed(t *testing.T) {
	c := Checkpoint{Tensors: []Tensor{New("a", tensorcodec.BF16, 301, 999), New("b", tensorcodec.BF16, 301, 999)}}
	tensors := writeAndReadBack(t, c)
	c.Seed++
	if bytes.Equal(tensors["a"], tensors["b"]) || bytes.Equal(tensors["a"], writeAndReadBack(t, c)["a"]) {
		t.Error("a different name or seed produced the same values")
	}
	var withinCount float64
	for offset := 0; offset < len(tensors["a"]); offset += 2 {
		value := math.Float32frombits(uint32(binary.LittleEndian.Uint16(tensors["a"][offset:])) << 16)
		if math.Abs(float64(value)) < weightDeviation {
			withinCount++
		}
	}
	if fraction := withinCount / (301 * 999); math.Abs(fraction-0.683) > 0.01 {
		t.Errorf("%.3f of the values are within one standard deviation, expected 0.683", fraction)
	}
}

func TestEncodeMinifloat(t *testing.T) {
	for value, expected := range map[float64]uint32{0: 0, 0x1p-9: 1, 1: 0x38, -1.1: 0xb9, 448: 0x7e, 1e6: 0x7e} {
		if actual := encodeMinifloat(value, 4, 3, 0x7e); actual != expected {
			t.Errorf("E4M3 of %g is %#x, expected %#x", value, actual, expected)
		}
	}
}

func TestDeepSeekV3HasThePublishedShape(t *testing.T) {
	c := DeepSeekV3(1)
	if shards, tensors, gb := len(c.splitIntoShards()), len(c.Tensors), c.Size()/1e9; shards != 163 || tensors != 91991 || gb != 688 {
		t.Errorf("got %d shards, %d tensors and %d GB", shards, tensors, gb)
	}
}
