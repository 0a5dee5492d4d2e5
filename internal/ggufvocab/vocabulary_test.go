package ggufvocab

import (
	"io/fs"
	"maps"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/tidwall/gjson"
	"google.golang.org/protobuf/encoding/protowire"

	"qfs/gguf"
	"qfs/internal/jsonedit"
)

type fileSet map[string]string

const (
	byteLevel  = `{"type": "ByteLevel", "use_regex": false}`
	smolSplits = `{"type": "Sequence", "pretokenizers": [{"type": "Digits", "individual_digits": true}, {"type": "ByteLevel"}]}`
)

// newBPE returns a tokenizer.json. members replace its top-level members.
func newBPE(members string) fileSet {
	object := map[string]string{}
	for _, text := range []string{`{"pre_tokenizer": ` + smolSplits + `,
		"model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": [["a", "b"]]},
		"added_tokens": [{"id": 3, "content": "<s>", "special": true}, {"id": 4, "content": "<think>"},
			{"id": 5, "content": "<|end|>"}, {"id": 99, "content": "<image>"}]}`, "{" + members + "}"} {
		for key, value := range gjson.Parse(text).ForEach {
			object[key.Str] = key.Raw + ":" + value.Raw
		}
	}
	return fileSet{tokenizerFile: "{" + strings.Join(slices.Sorted(maps.Values(object)), ",") + "}"}
}

func (f fileSet) with(name, content string) fileSet {
	f[name] = content
	return f
}

func appendMessage(dst []byte, number protowire.Number, message []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(dst, number, protowire.BytesType), message)
}

func appendVarint(dst []byte, number protowire.Number, value uint64) []byte {
	return protowire.AppendVarint(protowire.AppendTag(dst, number, protowire.VarintType), value)
}

func newSentencePiece(modelType uint64) fileSet {
	var model []byte
	for index, text := range []string{"<unk>", "<s>", "<0x0A>", "▁a"} {
		piece := protowire.AppendFixed32(protowire.AppendTag(appendMessage(nil, 1, []byte(text)), 2, protowire.Fixed32Type), math.Float32bits(float32(-index)))
		model = appendMessage(model, 1, appendVarint(piece, 3, []uint64{2, 3, 6, 1}[index]))
	}
	return fileSet{sentencePieceFile: string(appendMessage(model, 2, appendVarint(nil, 3, modelType)))}
}

// convert returns the metadata for 7 tokens, by key without its prefix.
func convert(files fileSet, modelType string) (map[string]any, error) {
	metadata, err := ReadMetadata(Source{
		ReadFile: func(name string) ([]byte, error) {
			if content, ok := files[name]; ok {
				return []byte(content), nil
			}
			return nil, fs.ErrNotExist
		},
		FileNames: slices.Sorted(maps.Keys(files)), Config: gjson.Parse(files["config.json"]), ModelType: modelType, TokenCount: 7,
	})
	if err == nil {
		_, err = gguf.EncodeHeader(metadata, nil)
	}
	values := map[string]any{}
	for _, entry := range metadata {
		values[strings.TrimPrefix(strings.TrimPrefix(entry.Key, "tokenizer."), "ggml.")] = entry.Value
	}
	return values, err
}

func describeSplit(pattern string) string {
	return `"pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "Split", "behavior": "Isolated", "pattern": {"Regex": ` +
		string(jsonedit.AppendString(nil, pattern)) + `}}, ` + byteLevel + `]}`
}

func describeTemplate(items string) string {
	return `"post_processor": {"type": "TemplateProcessing", "single": [` +
		strings.NewReplacer("TEXT", `{"Sequence": {"id": "A"}}`, "<", `{"SpecialToken": {"id": "<`, ">", `>"}}`).Replace(items) + `]}`
}

func TestMetadata(t *testing.T) {
	type values = map[string]any
	llama3Split := describeSplit(preTokenizers["llama-bpe"][0])
	for name, test := range map[string]struct {
		files     fileSet
		modelType string
		expected  values
	}{
		"byte-level BPE": {files: newBPE(""), expected: values{
			"model": "gpt2", "pre": "smollm", "merges": []string{"a b"}, "add_bos_token": false,
			"tokens": []string{"a", "b", "ab", "<s>", "<think>", "<|end|>", "[PAD6]"}, "token_type": []int32{1, 1, 1, 3, 4, 3, 5},
		}},
		"GLM's pattern":                 {files: newBPE(llama3Split), modelType: "glm4_moe", expected: values{"pre": "glm4"}},
		"Llama 3 without ignore_merges": {files: newBPE(llama3Split), expected: values{"pre": "smaug-bpe"}},
		"roles by name, then by config": {
			files: newBPE("").with(settingsFile, `{"bos_token": {"content": "<s>"}, "add_bos_token": true}`).
				with("config.json", `{"bos_token_id": 0, "pad_token_id": -1, "text_config": {"eos_token_id": 5}}`),
			expected: values{"bos_token_id": uint32(3), "eos_token_id": uint32(5), "padding_token_id": nil, "add_bos_token": true},
		},
		"post-processor overrides settings": {
			files:    newBPE(describeTemplate("TEXT, <s>")).with(settingsFile, `{"add_bos_token": true, "eos_token": "<|end|>"}`),
			expected: values{"add_bos_token": false, "add_eos_token": true, "eos_token_id": uint32(3), "eot_token_id": uint32(5)},
		},
		"template files override settings": {
			files: newBPE("").with(settingsFile, `{"chat_template": "old"}`).with("chat_template.jinja", "new").
				with("additional_chat_templates/tool-use.jinja", "tools"),
			expected: values{"chat_template": "new", "chat_template.tool_use": "tools", "chat_templates": []string{"tool_use"}},
		},
		"byte-order marks and CRLF": {
			files:    newBPE("").with(settingsFile, "\ufeff{\r\n\"bos_token\": \"<s>\"}").with("chat_template.jinja", "\ufeffa\r\nb"),
			expected: values{"bos_token_id": uint32(3), "chat_template": "a\nb"},
		},
		"tokens that only the settings declare": {
			files: newBPE(`"added_tokens": []`).with(settingsFile, `{"eos_token": "</s>", "added_tokens_decoder": {"2": {"content": "x"},
				"3": {"content": "</s>", "special": true}, "4": {"content": "<think>"}, "5": {"content": "ab"}}}`),
			expected: values{
				"tokens":     []string{"a", "b", "ab", "</s>", "<think>", "[PAD5]", "[PAD6]"},
				"token_type": []int32{1, 1, 1, 3, 4, 5, 5}, "eos_token_id": uint32(3),
			},
		},
		"named templates": {
			files:    newBPE("").with(settingsFile, `{"chat_template": [{"name": "default", "template": "x"}, {"name": "rag", "template": "y"}]}`),
			expected: values{"chat_template": "x", "chat_template.rag": "y"},
		},
		"processor's template": {files: newBPE("").with("chat_template.json", `{"chat_template": "x"}`), expected: values{"chat_template": "x"}},
		"SentencePiece": {
			files: newSentencePiece(2).with(addedTokensFile, `{"<a>": 4}`).with(settingsFile, `{"added_tokens_decoder": {"5": {"content": "▁▁"}}}`),
			expected: values{
				"model": "llama", "add_space_prefix": true, "add_bos_token": true, "token_type": []int32{2, 3, 6, 1, 4, 4, 5},
				"tokens": []string{"<unk>", "<s>", "<0x0A>", "▁a", "<a>", "  ", "[PAD6]"}, "scores": []float32{0, -1, -2, -3, -1000, -1000, -10000},
			},
		},
		"SentencePiece as tokenizer.json": {
			files: newBPE(`"added_tokens": [], "pre_tokenizer": {"type": "Metaspace", "prepend_scheme": "never"}, "model": {"byte_fallback": true,
				"vocab": {"<0x0A>": 0, "a": 1, "b": 2, "aab": 3, "ab": 4, "aa": 5}, "merges": ["a b", "a a", "a ab", "aa b"]}`),
			expected: values{"add_space_prefix": false, "token_type": []int32{6, 1, 1, 1, 1, 1, 5}, "scores": []float32{-4, -4, -4, -3, -1, -2, -4}},
		},
		"tiktoken": {
			// The tokens are "a", " ", "aa", " a" and " aa".
			files: fileSet{tiktokenFile: "YQ== 0\nIA== 1\nYWE= 2\nIGE= 3\nIGFh 4\n",
				settingsFile: `{"tokenizer_class": "TikTokenTokenizer", "added_tokens_decoder": {"5": {"content": "[BOS]"}}}`},
			modelType: "kimi_k2",
			expected: values{
				"pre": "kimi-k2", "merges": []string{"a a", "Ġ a", "Ġ aa"}, "token_type": []int32{1, 1, 1, 1, 1, 3, 3},
				"tokens": []string{"a", "Ġ", "aa", "Ġa", "Ġaa", "[BOS]", "<|reserved_token_6|>"},
			},
		},
	} {
		actual, err := convert(test.files, test.modelType)
		if err != nil {
			t.Errorf("%s: %v", name, err)
		}
		for key, expected := range test.expected {
			if !cmp.Equal(actual[key], expected) {
				t.Errorf("%s: %s is %v, expected %v", name, key, actual[key], expected)
			}
		}
	}
}

func TestUnsupportedTokenizerIsNamed(t *testing.T) {
	for expected, files := range map[string]fileSet{
		"needs tokenizer.json":                         {},
		`unknown pre-tokenizer, whose steps are: \w+;`: newBPE(describeSplit(`\w+`)),
		`"add_prefix_space":true`:                      newBPE(`"pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": true}`),
		`the normalizer "Lowercase"`:                   newBPE(`"normalizer": {"type": "Lowercase"}`),
		`model.type is "Unigram"`:                      newBPE(`"pre_tokenizer": null, "model": {"type": "Unigram"}`),
		"nor byte_fallback":                            newBPE(`"pre_tokenizer": null`),
		`token "a" has id 7, but vocab_size is 7`:      newBPE(`"model": {"vocab": {"a": 7}}`),
		`merge "ab" is not a pair`:                     newBPE(`"model": {"vocab": {}, "merges": ["ab"]}`),
		`post-processor "RobertaProcessing"`:           newBPE(`"post_processor": {"type": "RobertaProcessing"}`),
		`post-processor adds "<think>"`:                newBPE(describeTemplate("<s>, <think>, TEXT")),
		"tokenizer_config.json: ":                      newBPE("").with(settingsFile, "{"),
		"chat_template.jinja: invalid UTF-8":           newBPE("").with("chat_template.jinja", "\xff\xfea\x00"),
		"of type BPE":                                  newSentencePiece(1),
		"tokenizer.model: not a SentencePiece model":   {sentencePieceFile: "\x0a\x05ab"},
		"tiktoken.model: the pre-tokenizer":            {tiktokenFile: "YQ== 0"},
	} {
		if _, err := convert(files, "llama"); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("error %v, expected %s", err, expected)
		}
	}
}

// FuzzTokenizerFiles checks that any content gives an error, or a text and a type for each token.
func FuzzTokenizerFiles(f *testing.F) {
	names := []string{tokenizerFile, sentencePieceFile, tiktokenFile}
	const settings = `{"tokenizer_class": "TikTokenTokenizer", "bos_token": "<s>", "added_tokens_decoder": {"1": {"content": "<s>"}}}`
	f.Add(uint(0), newBPE(describeTemplate("<s>, TEXT"))[tokenizerFile], settings)
	f.Add(uint(1), newSentencePiece(2)[sentencePieceFile], settings)
	f.Add(uint(2), "YQ== 0\nYWE= 1\nYWFh 2\n", settings)
	f.Fuzz(func(t *testing.T, index uint, content, settings string) {
		values, err := convert(fileSet{names[index%uint(len(names))]: content, settingsFile: settings}, "kimi_k2")
		if err != nil {
			return
		}
		if tokens, types := values["tokens"].([]string), values["token_type"].([]int32); len(tokens) != 7 || slices.Contains(tokens, "") || slices.Contains(types, 0) {
			t.Errorf("tokens %q have types %v", tokens, types)
		}
	})
}
