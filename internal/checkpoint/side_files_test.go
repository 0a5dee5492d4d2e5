package checkpoint

import (
	"io/fs"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/google/go-cmp/cmp"

	"qfs/internal/filenames"
	"qfs/tensorcodec"
)

func newNamedShard(tensorNames ...string) *fstest.MapFile {
	var tensors []tensorcodec.Tensor
	for _, name := range tensorNames {
		tensors = append(tensors, newTensor(name, tensorcodec.F32))
	}
	return newShard(tensors...)
}

func mustLoad(t *testing.T, tree fs.FS) *Checkpoint {
	t.Helper()
	c, err := Load(tree)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func assertFileNames(t *testing.T, files []*File, expected string) {
	t.Helper()
	actual := []string{}
	for _, file := range files {
		actual = append(actual, file.Name)
	}
	expectedNames := strings.Fields(expected)
	slices.Sort(expectedNames)
	if diff := cmp.Diff(expectedNames, actual); diff != "" {
		t.Errorf("files (-expected +actual):\n%s", diff)
	}
}

func TestDefaultSideFiles(t *testing.T) {
	for name, test := range map[string]struct {
		included, excluded string
		contents           map[string]string
	}{
		"copies of the weights": {
			included: ".gitattributes code/original/x.py sparse_linear.pt mm_projector.bin",
			excluded: `.cache/x .git/x consolidated.safetensors consolidated.00.pth model-00001-of-00002.safetensors model.safetensors
				model.fp16.safetensors onnx/model.onnx onnx/config.json original/tokenizer.model params.json pytorch_model.bin tf_model.h5
				pytorch_model-00001-of-00002.bin pytorch_model.bin.index.json q4.gguf qfs.json x.pt final/config.json final/model.safetensors`,
			contents: map[string]string{"final/config.json": `{"model_type": "llama"}`},
		},
		"trainer output": {
			included: "generation_config.json",
			excluded: `.env secrets.json train.py utils.py train.jsonl data/vocab.txt notes.txt wandb/config.json runs/events.out.1 optimizer.pt
				optimizer.safetensors scheduler.pt rng_state_0.pth training_args.bin trainer_state.json all_results.json ds_config.json config.yaml
				checkpoint-5/config.json global_step5/mp_rank_00_model_states.pt saved/tokenizer_config.json saved/trainer_state.json
				tokenizer.json.bak samples.json`,
			contents: map[string]string{"generation_config.json": `{"train_file": "samples.json", "x": ".env", "y": "checkpoint-5/config.json"}`},
		},
		"run artifacts with the names of model files": {
			included: "value_head.pt non_lora_trainables.bin final_norm.pt dataset_statistics.json generation_config.json prior_data.pt",
			excluded: `val.bin tokenized_data.bin dataset.pt calib_data.pt predictions.pt optimizers.pt adam_state.pt ema.pt model_best.pt
				final_model.pt model_epoch3.pt test_labels.json eval_stats.json generation_eval.py run_config.json aws_config.json
				data/config.json data/shard0.bin eval/config.json final/tokenizer_config.json final/adapter_model.safetensors`,
			contents: map[string]string{"generation_config.json": `{"prior": "prior_data.pt"}`},
		},
		"names that no list of a trainer's files has": {
			included: "gliner_config.json model_head.pkl vae/config.json siglip2/config.json code/main.py code/util/x.py",
			excluded: `model_world_size_8_rank_0.pt recipe_state.pt model_500.pt corpus.bin input_ids.pt tokenizer_corpus.txt db_config.json
				patient_labels.json search_terms.txt config_old.json teacher/config.json sft_run2/tokenizer_config.json`,
			contents: map[string]string{"db_config.json": `{"db_password": "x"}`, "gliner_config.json": `{"sep_token": "x"}`, "vae/config.json": `{"a": "../siglip2"}`},
		},
		"data that only a script names": {
			included: "pipeline.py helper.py lora_config.json modeling_x.py shared.py table.csv",
			excluded: "customers.csv notes.txt hf_token.txt",
			contents: map[string]string{
				"pipeline.py": "import helper, shared", "helper.py": `open("customers.csv")`, "lora_config.json": `{"x": "notes.txt"}`,
				"modeling_x.py": "\ufefffrom .shared \\\r\n import a\nopen('hf_token.txt')", "shared.py": `open("table.csv")`,
			},
		},
		"processors and custom code": {
			included: `custom_generate/generate.py speaker_embeddings/v2/en.npy alphabet.json language_model/5gram.bin generation_config.json
				my_pipe.py optional.py router_config.json query_0/config.json README.md training_loss.png`,
			contents: map[string]string{
				"generation_config.json": `{"custom_pipelines": {"text-retrieval": {"impl": "my_pipe.P"}}}`, "my_pipe.py": "try: from .optional import x",
				"router_config.json": `{"types": {"query_0": "x"}}`, "query_0/config.json": `{"model_type": "llama"}`, "README.md": "![](training_loss.png)",
			},
		},
		"packages": {
			included: "modeling_x.py ops/__init__.py ops/fused.py ops/dynamic.py ops/cuda/__init__.py ops/cuda/kernel.cu",
			excluded: "src/__init__.py src/private.py",
			contents: map[string]string{"modeling_x.py": "from .ops.fused import gemm"},
		},
		"tokenizers and licenses": {
			included: `tokenizer.json tokenizer.model.v3 tekken.json spiece.model sentencepiece.bpe.model qwen.tiktoken vocab.txt merges.txt
				source.spm added_tokens.json special_tokens_map.json chat_template.jinja additional_chat_templates/tools.jinja
				preprocessor_config.json speech_tokenizer/model.safetensors LICENSE LICENSE-MODEL MODEL_LICENSE.md Notice USE_POLICY.md LICENSES/MIT.txt
				code/licenses/BSD.txt`,
		},
		"sentence-transformers": {
			included: "modules.json sentence_bert_config.json 1_Pooling/config.json 2_Dense/pytorch_model.bin 3_Dense/model.safetensors custom_st.py",
			excluded: "3_Dense/pytorch_model.bin eval/results.csv",
			contents: map[string]string{"modules.json": "\ufeff" + `[{"path": "", "type": "custom_st.Transformer"}, {"path": "2_Dense"}, {"path": "3_Dense"}]`},
		},
		"diffusers": {
			included: "model_index.json scheduler/scheduler_config.json vae/diffusion_pytorch_model.safetensors unet/diffusion_pytorch_model.fp16.safetensors",
			excluded: "vae/diffusion_pytorch_model.fp16.safetensors vae/diffusion_pytorch_model.bin",
			contents: map[string]string{"model_index.json": `{"vae": ["diffusers", "AutoencoderKL"], "unet": ["diffusers", "UNet"]}`},
		},
		"remote code": {
			included: "tokenizer_config.json entry.py layers.py sampler.py ops/fused.py assets/filters.npz font.ttf",
			excluded: "unused.py assets/private.npz .token",
			contents: map[string]string{
				"tokenizer_config.json": `{"auto_map": {"AutoModelForPreTraining": ["org/repo--entry.Model", null]}}`,
				"entry.py":              "from .layers import Block\r\nfrom . import (\n  sampler,\n)\nopen('.token')",
				"layers.py":             "  import ops.fused\n" + `load(join(root, "assets", "filters.npz"), f"{root}/font.ttf")`,
			},
		},
		"model card": {
			included: "README.md figures/a.png figures/b.svg c.jpg d.png docs/deploy.md docs/e.gif",
			excluded: "figures/unused.png remote.png dump.csv",
			contents: map[string]string{
				"README.md": `![a](./figures/%61.png "title") <img src="figures/b.svg?raw=true"> [guide](docs/deploy.md#top) [data](dump.csv)
					![c](https://huggingface.co/org/repo/resolve/main/c.jpg) ![r](https://example.com/remote.png) ![o](../remote.png)
					[logo]: d.png`,
				"docs/deploy.md": "![e](e.gif)",
			},
		},
	} {
		t.Run(name, func(t *testing.T) {
			tree := fstest.MapFS{
				filenames.Index: newTextFile(`{"weight_map": {"b": "x.safetensors"}}`), "x.safetensors": newNamedShard("b"),
				filenames.Config: newTextFile(`{"model_type": "llama"}`),
			}
			for _, name := range strings.Fields(test.included + " " + test.excluded) {
				tree[name] = newTextFile(test.contents[name])
			}
			selection, err := mustLoad(t, tree).SelectFiles(nil, nil)
			if err != nil {
				t.Fatal(err)
			}
			assertFileNames(t, selection.SideFiles, test.included)
			for _, name := range strings.Fields(test.excluded) {
				if directory, _, _ := strings.Cut(name, "/"); !slices.Contains(selection.Excluded, name) && !slices.Contains(selection.Excluded, directory+"/") {
					t.Errorf("Excluded is %q, which lacks %s", selection.Excluded, name)
				}
			}
		})
	}
}

func TestIncludeAndExcludeGlobs(t *testing.T) {
	tree := fstest.MapFS{filenames.SingleShard: newNamedShard("a")}
	for _, name := range strings.Fields(".env LICENSE a.csv code/x.py data/.key data/b.csv data/deep/c.csv qfs.json") {
		tree[name] = newTextFile("")
	}
	parseGlobs := func(texts string) (globs []filenames.Glob) {
		for _, text := range strings.Fields(texts) {
			glob, err := filenames.ParseGlob(text)
			if err != nil {
				t.Fatal(err)
			}
			globs = append(globs, glob)
		}
		return globs
	}
	c := mustLoad(t, tree)
	for _, test := range []struct{ include, exclude, expected, errorText string }{
		{"*.csv", "", "LICENSE a.csv code/x.py", ""},
		{"**/*.csv", "deep *.py", "LICENSE a.csv data/b.csv", ""},
		{"./data/", "code LICENSE .env", "data/b.csv data/deep/c.csv", ""},
		{"*", "data/*", "LICENSE a.csv code/x.py", ""},
		{".env data/.*", "[!.]*.py", ".env LICENSE data/.key", ""},
		{"", "data/b.csv", "LICENSE code/x.py", ""},
		{"", "license", "", "matches no file"},
		{"b.csv", "", "", "matches no file"},
		{"", "*.safetensors", "", "matches model.safetensors"},
	} {
		selection, err := c.SelectFiles(parseGlobs(test.include), parseGlobs(test.exclude))
		if (err != nil) != (test.errorText != "") || err != nil && !strings.Contains(err.Error(), test.errorText) {
			t.Errorf("%+v: error %v", test, err)
		} else if err == nil {
			assertFileNames(t, selection.SideFiles, test.expected)
		}
	}
}

func TestShardDiscovery(t *testing.T) {
	shard := newNamedShard("model.a")
	newIndex := func(tensorName, shardName string) *fstest.MapFile {
		return newTextFile(`{"weight_map": {"` + tensorName + `": "` + shardName + `"}}`)
	}
	// used has the shards and indexes. The files of other are excluded, unless sideFiles names them.
	for name, test := range map[string]struct {
		used, other fstest.MapFS
		sideFiles   string
	}{
		"variant beside the plain file": {used: fstest.MapFS{"model.safetensors": shard}, other: fstest.MapFS{
			"model.fp16.safetensors": shard, "model.bf16-00001-of-00002.safetensors": shard, "model-00001-of-00002.fp32.safetensors": shard,
			"model.safetensors.index.fp16.json": newIndex("model.a", "model.fp16.safetensors"), "renamed.safetensors": shard,
		}},
		"only variants": {
			used: fstest.MapFS{
				"model.bf16-00001-of-00001.safetensors": shard, "model.safetensors.index.bf16.json": newIndex("model.a", "model.bf16-00001-of-00001.safetensors"),
			},
			other: fstest.MapFS{"model.fp16.safetensors": shard},
		},
		"diffusers index": {used: fstest.MapFS{"x.safetensors": shard, "diffusion_pytorch_model.safetensors.index.json": newIndex("model.a", "x.safetensors")}},
		"second index": {used: fstest.MapFS{
			"model.safetensors": shard, "mtp.safetensors": newNamedShard("mtp.a"), "mtp.safetensors.index.json": newIndex("mtp.a", "mtp.safetensors"),
		}},
		"shard that the index omits": {used: fstest.MapFS{
			filenames.Index: newIndex("model.a", "model-1-of-2.safetensors"), "model-1-of-2.safetensors": shard,
			"model-2-of-2.safetensors": newNamedShard("b"), "draft.safetensors": newNamedShard("model.a", "model.draft"),
		}},
		"stale index beside a single file": {
			used: fstest.MapFS{"model.safetensors": shard}, other: fstest.MapFS{filenames.Index: newIndex("model.a", "model-1-of-2.safetensors")},
		},
		"run artifacts": {
			used:  fstest.MapFS{"model.safetensors": shard},
			other: fstest.MapFS{"val.safetensors": newTextFile("corrupt"), "ema.safetensors": newNamedShard("model.b"), "wrapped.safetensors": newNamedShard("model.model.a")},
		},
		"adapter and head beside a model": {
			used:      fstest.MapFS{"model.safetensors": shard},
			other:     fstest.MapFS{"adapter_model.safetensors": shard, "adapter_config.json": newTextFile("{}"), "head.safetensors": newNamedShard("weight")},
			sideFiles: "adapter_config.json adapter_model.safetensors head.safetensors",
		},
	} {
		t.Run(name, func(t *testing.T) {
			tree := maps.Clone(test.used)
			maps.Copy(tree, test.other)
			c := mustLoad(t, tree)
			assertFileNames(t, c.Files(), strings.Join(slices.Collect(maps.Keys(test.used)), " "))
			selection, err := c.SelectFiles(nil, nil)
			if err != nil || c.CheckConvertible() != nil {
				t.Fatal(err, c.CheckConvertible())
			}
			assertFileNames(t, selection.SideFiles, test.sideFiles)
		})
	}
}

func TestAdapterIsNotConvertible(t *testing.T) {
	for _, name := range []string{"adapter_model.safetensors", "pytorch_lora_weights.safetensors"} {
		err := mustLoad(t, fstest.MapFS{name: newNamedShard("q.lora_A.weight", "q.lora_B.weight")}).CheckConvertible()
		if err == nil || !strings.Contains(err.Error(), "--lora") {
			t.Errorf("%s: error %v, expected advice to merge the adapter", name, err)
		}
	}
}

func TestSingleFileMustAgreeWithTheShardsBesideIt(t *testing.T) {
	tree := fstest.MapFS{
		filenames.Index:       newTextFile(`{"weight_map": {"a": "x.safetensors"}}`),
		"x.safetensors":       newShard(newTensor("a", tensorcodec.F32, 4)),
		filenames.SingleShard: newShard(newTensor("a", tensorcodec.F32, 4)),
	}
	assertFileNames(t, mustLoad(t, tree).Files(), filenames.Index+" x.safetensors")
	data := tree[filenames.SingleShard].Data
	data[len(data)-1]++
	if _, err := Load(tree); err == nil || !strings.Contains(err.Error(), "model.safetensors: a differs from its copy in x.safetensors") {
		t.Errorf("error %v, expected one that names both files", err)
	}
}
