package tests

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"qfs/internal/hub/hubtest"
	"qfs/internal/synth"
)

type modelWithCard struct {
	model interface{ Write(directory string) error }
	card  string
}

func (m modelWithCard) Write(directory string) error {
	return errors.Join(m.model.Write(directory), os.WriteFile(filepath.Join(directory, "README.md"), []byte(m.card), 0o644))
}

func TestExportedCardDescribesTheConversion(t *testing.T) {
	const card = "---\nlicense: mit\n---\n# Model\n"
	directory, _ := serveHub(t, modelWithCard{synth.Llama(synth.Tiny), card}, hubtest.Options{})
	exportFiles := func(location string, flags ...string) (outputDirectory, exportedCard string, provenance gjson.Result) {
		outputDirectory = t.TempDir()
		mustRunQFS(t, append([]string{"export", location, outputDirectory}, flags...)...)
		cardBytes, cardErr := os.ReadFile(filepath.Join(outputDirectory, "README.md"))
		provenanceBytes, provenanceErr := os.ReadFile(filepath.Join(outputDirectory, "qfs.json"))
		requireNoError(t, errors.Join(cardErr, provenanceErr))
		if bytes.Contains(append(cardBytes, provenanceBytes...), []byte(filepath.Dir(directory))) {
			t.Errorf("a local path is recorded:\n%s\n%s", cardBytes, provenanceBytes)
		}
		return outputDirectory, string(cardBytes), gjson.ParseBytes(provenanceBytes)
	}

	repository := strings.TrimPrefix(hubtest.Spec, "hf://")
	_, hubCard, provenance := exportFiles(hubtest.Spec, "--view", "int8")
	for _, expected := range []string{
		"license: mit\nbase_model: " + repository + "\nbase_model_relation: quantized\n", "quantized to `int8",
		"qfs export " + hubtest.Spec + "@" + hubtest.Commit + " OUTDIR --view int8\n", "\n# Model\n",
	} {
		if !strings.Contains(hubCard, expected) {
			t.Errorf("%q is not in the card:\n%s", expected, hubCard)
		}
	}
	if provenance.Get("source.repository").Str != repository || provenance.Get("source.commit").Str != hubtest.Commit {
		t.Errorf("qfs.json does not identify the source: %s", provenance)
	}

	outputDirectory, localCard, provenance := exportFiles(directory, "--view", "int8", "--keep", "*.down_proj")
	if !strings.Contains(localCard, "--view recipe.json") || strings.Contains(localCard, "\nbase_model:") || provenance.Get("source").Exists() {
		t.Errorf("expected a recipe and no repository:\n%s\n%s", localCard, provenance)
	}
	recipePath := filepath.Join(t.TempDir(), "recipe.json")
	requireNoError(t, os.WriteFile(recipePath, []byte(provenance.Get("recipe").Raw), 0o644))
	mustRunQFS(t, "export", directory, outputDirectory, "--view", recipePath, "--check")

	imitation, imitationCard, provenance := exportFiles(directory, "--like", outputDirectory)
	if !strings.Contains(imitationCard, `jq '.recipe | .like = "REFERENCE"' qfs.json`) {
		t.Errorf("the command does not name the reference:\n%s", imitationCard)
	}
	recipeText := strings.Replace(provenance.Get("recipe").Raw, provenance.Get("recipe.like").Str, outputDirectory, 1)
	requireNoError(t, os.WriteFile(recipePath, []byte(recipeText), 0o644))
	mustRunQFS(t, "export", directory, imitation, "--view", recipePath, "--check")

	if _, unchangedCard, _ := exportFiles(directory, "--view", "bf16"); unchangedCard != card {
		t.Errorf("a view that changes no shard has the card:\n%s", unchangedCard)
	}
}
