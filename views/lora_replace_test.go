package views

import (
	"io/fs"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"qfs/internal/synth"
	"qfs/tensorcodec"
)

const embedTokens = "model.embed_tokens"

func generateTiedModel(t *testing.T) fstest.MapFS {
	model := synth.Llama(smallSize)
	model.Tensors = slices.DeleteFunc(model.Tensors, func(tensor synth.Tensor) bool { return tensor.Name == "lm_head.weight" })
	model.Config["tie_word_embeddings"] = true
	return generateCheckpoint(t, model)
}

func TestSavedEmbeddingUntiesTheHead(t *testing.T) {
	tree := generateTiedModel(t)
	adapter := generateAdapter(t, `, "modules_to_save": ["embed_tokens"]`, newAdapterTensor(embedTokens+".weight", 16, 256))
	v := buildView(t, tree, withAdapter("bf16"), adapter)
	actual := readTensors(v)
	if !slices.Equal(actual["lm_head.weight"].data, readTensors(tree)[embedTokens+".weight"].data) {
		t.Error("the head differs from the source's embedding")
	}
	if !slices.Equal(actual[embedTokens+".weight"].data, roundToBF16Bytes(readTensors(adapter)[adapterPrefix+embedTokens+".weight"].data)) {
		t.Error("the embedding differs from the adapter's")
	}
	assertJSONEqual(t, readConfigValue(v, "tie_word_embeddings"), "false")
}

func TestResizedVocabularyComesWithTheAdaptersTokenizer(t *testing.T) {
	tree := generateTiedModel(t)
	for _, name := range []string{"tokenizer.json", "tokenizer_config.json", "added_tokens.json", "chat_template.jinja"} {
		tree[name] = &fstest.MapFile{Data: []byte("{}")}
	}
	adapter := generateAdapter(t, "", newAdapterTensor(embedTokens+".weight", 19, 256))
	adapter["tokenizer.json"] = &fstest.MapFile{Data: []byte(`{"version": "1.0"}`)}
	adapter["tokenizer_config.json"] = &fstest.MapFile{Data: []byte(`{"chat_template": "text"}`)}
	v := buildView(t, tree, withAdapter("fp8-dynamic"), adapter)
	files := copyToMemory(t, v)
	expected := []string{"config.json", "model.safetensors", "qfs.json", "tokenizer.json", "tokenizer_config.json"}
	if actual := slices.Sorted(maps.Keys(files)); !slices.Equal(actual, expected) || !slices.Equal(files["tokenizer.json"].Data, adapter["tokenizer.json"].Data) {
		t.Errorf("got files %q, expected %q with the adapter's tokenizer", actual, expected)
	}
	assertJSONEqual(t, readConfigValue(v, "[vocab_size,tie_word_embeddings]"), "[19, true]")
	if embedding := readTensors(v)[embedTokens+".weight"]; embedding.DType != tensorcodec.BF16 || embedding.Shape[0] != 19 {
		t.Errorf("the embedding is %s %v", embedding.DType, embedding.Shape)
	}
}

func TestAdapterChatTemplatesReplaceTheSources(t *testing.T) {
	tree, adapter := generateTiedModel(t), generateAdapter(t, "", newFactors(downProj, 256, 128)...)
	tree["chat_template.json"] = &fstest.MapFile{Data: []byte(`{"chat_template": "source"}`)}
	adapter["chat_template.jinja"] = &fstest.MapFile{Data: []byte("adapter")}
	adapter["additional_chat_templates/tools.jinja"] = &fstest.MapFile{Data: []byte("tools")}
	actual := slices.Sorted(maps.Keys(copyToMemory(t, buildView(t, tree, withAdapter("bf16"), adapter))))
	if expected := []string{"additional_chat_templates/tools.jinja", "chat_template.jinja", "config.json", "model.safetensors", "qfs.json"}; !slices.Equal(actual, expected) {
		t.Errorf("got files %q, expected %q", actual, expected)
	}
}

func TestMergedModelCardNamesBF16OnlyAfterACast(t *testing.T) {
	model := synth.Llama(smallSize)
	for i := range model.Tensors {
		model.Tensors[i].DType = tensorcodec.F16
	}
	delete(model.Config, "torch_dtype")
	model.Config["dtype"] = "float16"
	tree, adapter := generateCheckpoint(t, model), generateAdapter(t, "", newFactors(downProj, 256, 128)...)
	tree["README.md"] = &fstest.MapFile{Data: []byte("text")}
	for view, expected := range map[string]bool{"bf16": true, "bf16-cast": false} {
		card := string(must(fs.ReadFile(buildView(t, tree, withAdapter(view), adapter), "README.md")))
		if !strings.Contains(card, "LoRA adapters") || strings.Contains(card, "BF16") != expected {
			t.Errorf("%s: expected the adapter, and a mention of BF16 to be %t, in:\n%s", view, expected, card)
		}
	}
}

func TestInvalidAdaptersAreRejectedByName(t *testing.T) {
	tree, factors := generateCheckpoint(t, synth.Llama(smallSize)), newFactors(downProj, 256, 128)
	with := func(tensor synth.Tensor) []synth.Tensor { return append(slices.Clone(factors), tensor) }
	for _, test := range []struct {
		settings string
		tensors  []synth.Tensor
		expected string
	}{
		{"", newFactors("model.layers.1.mlp.down_proj", 256, 128), "layers.1.mlp.down_proj.lora_A.weight: matches no weight"},
		{"", with(newAdapterTensor("score.weight", 2, 256)), "score.weight: matches no weight"},
		{"", with(newAdapterTensor(downProj+".lora_E", 3, 1)), "lora_E: matches no weight"},
		{"", newFactors(downProj, 256, 64), "lora_A.weight: has shape [3 64]"},
		{"", factors[:1], "lacks one of the two factors"},
		{"", with(newAdapterTensor("model.norm.weight", 255)), "model.norm.weight: has shape [255]"},
		{"", with(newAdapterTensor(embedTokens+".weight", 19, 256)), "has 19 tokens, but lm_head.weight has 16"},
		{`, "rank_pattern": {"down_proj": 4}`, factors, "imply [4 128]"},
		{`, "use_dora": true`, factors, "contradicts use_dora"},
		{`, "lora_bias": true`, with(newAdapterTensor(downProj+".lora_B.bias", 256)), "the source has no bias"},
		{`, "trainable_token_indices": [16]`, with(newAdapterTensor(embedTokens+".token_adapter.trainable_tokens_delta", 1, 256)), "has 16, which is not one of"},
	} {
		_, err := tryBuildView(tree, withAdapter("bf16"), generateAdapter(t, test.settings, test.tensors...))
		assertErrorContains(t, err, "adapter 0: adapter_model.safetensors: ", test.expected)
	}
	pickled := generateAdapter(t, "", factors...)
	pickled["adapter_model.bin"] = pickled["adapter_model.safetensors"]
	delete(pickled, "adapter_model.safetensors")
	for expected, adapter := range map[string]fs.FS{"adapter_model.bin: qfs reads only": pickled, "no adapter_config.json": tree} {
		_, err := tryBuildView(tree, withAdapter("bf16"), adapter)
		assertErrorContains(t, err, expected)
	}
}
