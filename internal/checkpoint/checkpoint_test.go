package checkpoint

import (
	"errors"
	"strings"
	"testing"
	"testing/fstest"

	"qfs/internal/filenames"
	"qfs/tensorcodec"
)

func newTensor(name string, dtype tensorcodec.DType, shape ...int64) tensorcodec.Tensor {
	return tensorcodec.Tensor{Name: name, DType: dtype, Shape: shape}
}

func newShard(tensors ...tensorcodec.Tensor) *fstest.MapFile {
	data := tensorcodec.AppendHeader(nil, nil, tensors)
	for _, t := range tensors {
		data = append(data, make([]byte, t.Size)...)
	}
	return &fstest.MapFile{Data: data}
}

func newTextFile(content string) *fstest.MapFile { return &fstest.MapFile{Data: []byte(content)} }

var (
	shardA     = newShard(newTensor("a", tensorcodec.F32))
	lfsPointer = newTextFile("version https://git-lfs.github.com/spec/v1\noid sha256:" + strings.Repeat("0", 64) + "\nsize 1234567\n")
)

func assertRejected(t *testing.T, tree fstest.MapFS, substrings ...string) {
	t.Helper()
	c, err := Load(tree)
	if err == nil {
		err = errors.Join(c.CheckDecodable(), c.Close())
	}
	for _, substring := range substrings {
		if err == nil || !strings.Contains(err.Error(), substring) {
			t.Errorf("got error %v, expected it to contain %q", err, substring)
		}
	}
}

func TestErrorListsEveryInvalidFile(t *testing.T) {
	for name, test := range map[string]struct {
		tree       fstest.MapFS
		substrings []string
	}{
		"no shards": {fstest.MapFS{"pytorch_model.bin": shardA}, []string{"no .safetensors", "pytorch_model.bin"}},
		"multiple errors": {
			fstest.MapFS{"config.json": newTextFile("{\n,}"), "tokenizer.json": lfsPointer, "m-1-of-3.safetensors": lfsPointer, "m-3-of-3.safetensors": newTextFile("")},
			[]string{"config.json: line 2", "tokenizer.json: a Git LFS", "m-1-of-3.safetensors: a Git LFS", "m-2-of-3.safetensors: this shard is missing", "m-3-of-3"},
		},
		"duplicate tensor name":   {fstest.MapFS{"x.safetensors": shardA, "y.safetensors": shardA}, []string{"x.safetensors", "y.safetensors", "no index selects"}},
		"missing tensor":          {fstest.MapFS{filenames.Index: newTextFile(`{"weight_map": {"b": "x.safetensors"}}`), "x.safetensors": shardA}, []string{"x.safetensors: b:", "lacks"}},
		"no weight map":           {fstest.MapFS{filenames.Index: newTextFile(`{}`), "x.safetensors": shardA}, []string{filenames.Index, "weight_map"}},
		"path traversal in index": {fstest.MapFS{filenames.Index: newTextFile(`{"weight_map": {"a": "../x.safetensors"}}`)}, []string{filenames.Index, "inside the checkpoint"}},
		"absolute shard path":     {fstest.MapFS{filenames.Index: newTextFile(`{"weight_map": {"a": "/x.safetensors"}}`)}, []string{filenames.Index, "inside the checkpoint"}},
		"deep nesting":            {fstest.MapFS{"config.json": newTextFile(strings.Repeat("[", 1e6)), "x.safetensors": shardA}, []string{"config.json", "limit of 64"}},
	} {
		t.Run(name, func(t *testing.T) { assertRejected(t, test.tree, test.substrings...) })
	}
}

func TestUnrecognizedEncodingIsRejected(t *testing.T) {
	const e4m3, f32, blockFP8Config = tensorcodec.F8E4M3, tensorcodec.F32, `"quant_method": "fp8", "weight_block_size": [128, 128]`
	codes, scales := newTensor("m.weight", e4m3, 256, 128), newTensor("m.weight_scale_inv", f32, 2, 1)
	for _, test := range []struct {
		config    string
		tensors   []tensorcodec.Tensor
		substring string
	}{
		{blockFP8Config, []tensorcodec.Tensor{codes, scales, newTensor("m.pre_quant_scale", f32, 128)}, "m.pre_quant_scale"},
		{blockFP8Config, []tensorcodec.Tensor{codes, scales, newTensor("m.weight_scale", f32)}, "m.weight_scale"},
		{blockFP8Config, []tensorcodec.Tensor{codes, scales, newTensor("m.weight_zero_point", f32, 2, 1)}, "m.weight_zero_point"},
		{blockFP8Config, []tensorcodec.Tensor{codes, newTensor("m.weight_scale_inv", f32, 1, 2)}, "does not fit"},
		{blockFP8Config, []tensorcodec.Tensor{codes, newTensor("m.weight_scale_inv", f32, 1, 1)}, "does not fit"},
		{blockFP8Config, []tensorcodec.Tensor{codes, newTensor("m.weight_scale_inv", tensorcodec.I32, 2, 1)}, "does not fit"},
		{blockFP8Config, []tensorcodec.Tensor{newTensor("m.weight", tensorcodec.I8, 256, 128), scales}, "does not fit"},
		{blockFP8Config, []tensorcodec.Tensor{newTensor("m.experts.w", e4m3, 2, 128, 128)}, "m.experts.w"},
		{blockFP8Config, []tensorcodec.Tensor{newTensor("conv.weight", e4m3, 2, 2, 2)}, "conv.weight"},
		{"", []tensorcodec.Tensor{codes, scales}, "no quantization_config"},
		{"", []tensorcodec.Tensor{newTensor("m.weight", tensorcodec.BF16, 256, 128), scales}, "already applied"},
		{"", []tensorcodec.Tensor{newTensor("m.qweight", tensorcodec.I32, 8, 8)}, "m.qweight"},
		{`"quant_method": "compressed-tensors", "format": "int-quantized", "config_groups": {"g": {"weights": {"num_bits": 8, "strategy": "tensor", "symmetric": false}}}`,
			[]tensorcodec.Tensor{newTensor("m.weight", tensorcodec.I8, 8, 8), newTensor("m.weight_scale", f32, 1)}, "weight_zero_point is missing"},
		{`"bits": 4`, []tensorcodec.Tensor{codes}, "no quant_method"},
		{`"quant_method": "fp8", "weight_block_size": [0, 128]`, []tensorcodec.Tensor{codes}, "weight_block_size"},
		{`"quant_method": "modelopt", "quant_algo": "W4A8_AWQ"`, []tensorcodec.Tensor{codes}, "W4A8_AWQ"},
		{`"quant_method": "compressed-tensors", "transform_config": {"config_groups": {}}`, []tensorcodec.Tensor{codes}, "transform_config"},
	} {
		assertRejected(t, fstest.MapFS{"config.json": newTextFile(`{"quantization_config": {` + test.config + `}}`), "model.safetensors": newShard(test.tensors...)}, test.substring)
	}
}

func TestTensorMissingFromIndexIsLoaded(t *testing.T) {
	c, err := Load(fstest.MapFS{
		filenames.Index: newTextFile(`{"weight_map": {"a": "x.safetensors"}}`),
		"x.safetensors": newShard(newTensor("a", tensorcodec.F32), newTensor("extra", tensorcodec.F32)),
	})
	if err != nil || len(c.Tensors) != 2 {
		t.Errorf("expected 2 tensors, error: %v", err)
	}
}
