package source_test

import (
	"strings"
	"testing"

	"qfs/source"
)

func TestHubURLsGetTheExactSpelling(t *testing.T) {
	for _, host := range []string{"hf.co", "huggingface.co", "https://hf.co", "http://www.huggingface.co", "/recipes/https:/huggingface.co"} {
		for path, expected := range map[string]string{
			"/org/repo":                             "hf://org/repo",
			"/org/repo/":                            "hf://org/repo",
			"/gpt2":                                 "hf://gpt2",
			"/gpt2/tree/v1":                         "hf://gpt2@v1",
			"/org/repo@v1":                          "hf://org/repo@v1",
			"/org/repo?library=vllm#usage":          "hf://org/repo",
			"/org/repo/tree/refs%2Fpr%2F3":          "hf://org/repo@refs%2Fpr%2F3",
			"/org/repo/tree/refs/pr/3":              "hf://org/repo@refs/pr/3",
			"/org/repo/discussions/3":               "hf://org/repo@refs/pr/3",
			"/org/repo/blob/main/model.safetensors": "hf://org/repo@main",
		} {
			if _, err := source.Open(host + path); err == nil || !strings.HasSuffix(err.Error(), "use "+expected) {
				t.Errorf("%s: got error %v, expected the hint %s", host+path, err, expected)
			}
		}
	}
}
