package tests

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"qfs/internal/checkpoint"
	"qfs/internal/ggufmodel"
	"qfs/internal/imatrix/imatrixtest"
	"qfs/internal/synth"
)

func writeImatrix(t *testing.T, sourceDirectory string) string {
	c, err := checkpoint.Load(os.DirFS(sourceDirectory))
	requireNoError(t, err)
	defer c.Close()
	model, err := ggufmodel.Describe(c)
	requireNoError(t, err)
	var file bytes.Buffer
	requireNoError(t, imatrixtest.WriteGGUF(&file, imatrixtest.Generate(model)))
	path := filepath.Join(t.TempDir(), "imatrix.gguf")
	requireNoError(t, os.WriteFile(path, file.Bytes(), 0o600))
	return path
}

func TestDiffAccountsForFolds(t *testing.T) {
	source, exported, imitation := t.TempDir(), filepath.Join(t.TempDir(), "out"), filepath.Join(t.TempDir(), "out")
	requireNoError(t, synth.Llama(synth.Size{Layers: 1, Hidden: 256, Intermediate: 256, Vocabulary: 16}).Write(source))
	imatrix, page := writeImatrix(t, source), filepath.Join(t.TempDir(), "report.html")
	mustRunQFS(t, "export", source, exported, "--view", "int4", "--imatrix", imatrix)
	mustRunQFS(t, "export", source, imitation, "--like", exported, "--imatrix", imatrix)

	for _, target := range []string{"--view=int4", exported, imitation} {
		args := []string{"diff", source, target, "--imatrix", imatrix, "--max-error", "0.16"}
		report := gjson.Parse(mustRunQFS(t, append(args, "--json", "--html", page)...).stdout)
		norm := report.Get(`tensors.#(name=="model.layers.0.input_layernorm.weight")`)
		if report.Get("outliers").Int() != 0 || len(report.Get("tensors.#(folded==true)#").Array()) != 9 || norm.Get("status").Str != "equal" {
			t.Errorf("%s: expected no outlier, 9 folded tensors and an equal norm, got %s", target, report)
		}
		html, err := os.ReadFile(page)
		requireNoError(t, err)
		if expected := "9 compared after folding"; !strings.Contains(mustRunQFS(t, args...).stdout, expected) || !strings.Contains(string(html), expected) {
			t.Errorf("%s: the text or the page lacks %q", target, expected)
		}
	}

	for _, test := range []struct {
		args     []string
		exitCode int
		expected string
	}{
		{[]string{"diff", source, exported}, 1, "B has column scales folded"},
		{[]string{"diff", exported, source}, 1, "A has column scales folded"},
		{[]string{"diff", exported, imitation}, 0, "The values are equal.\n"},
		{[]string{"diff", exported, source, "--imatrix", imatrix}, 2, "records no importance matrix"},
		{[]string{"plan", source, "--view", "int4", "--imatrix", imatrix}, 0, "Folds column scales into\n    model.layers.0.input_layernorm.weight"},
		{[]string{"plan", source, "--view", "int8", "--view", "bf16", "--imatrix", imatrix}, 2, "no selected view"},
	} {
		result := runQFS(t, test.args...)
		if output := result.stdout + result.stderr; result.exitCode != test.exitCode || !strings.Contains(output, test.expected) || strings.Contains(output, "--keep") {
			t.Errorf("%q: got exit code %d and %s, expected %d and %q", test.args, result.exitCode, output, test.exitCode, test.expected)
		}
	}
}
