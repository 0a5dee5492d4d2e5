package tests

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"qfs/internal/hub/hubtest"
	"qfs/internal/synth"
)

func newTinyAdapter(seed uint64) synth.Adapter {
	return synth.Adapter{Model: synth.Llama(synth.Tiny), Rank: 4, Seed: seed}
}

func writeTinyAdapter(t *testing.T, seed uint64) string {
	directory := filepath.Join(t.TempDir(), "adapter")
	requireNoError(t, newTinyAdapter(seed).Write(directory))
	return directory
}

func TestAdapterAsSourceIsRejectedWithTheCommand(t *testing.T) {
	adapter := writeTinyAdapter(t, 1)
	expected := "qfs run hf://org/base --view int8 --keep '*.o_proj' --lora " + adapter + " -- ls {}\n"
	requireCommandRejected(t, expected, "run", adapter, "--view", "int8", "--keep", "*.o_proj", "--", "ls", "{}")
}

func TestRecordedRecipeRequiresTheSameAdapter(t *testing.T) {
	source, adapter, directory := writeTinyModel(t), writeTinyAdapter(t, 1), t.TempDir()
	out, recipe := filepath.Join(directory, "out"), filepath.Join(directory, "recipe.json")
	mustRunQFS(t, "export", source, out, "--view", "int8", "--lora", adapter+":0.5")
	provenance, err := os.ReadFile(filepath.Join(out, "qfs.json"))
	requireNoError(t, err)
	if strings.Contains(string(provenance), adapter) {
		t.Errorf("qfs.json contains a local path: %s", provenance)
	}
	requireNoError(t, os.WriteFile(recipe, []byte(gjson.GetBytes(provenance, "recipe").Raw), 0o644))
	check := []string{"export", source, out, "--check", "--view", recipe}
	mustRunQFS(t, append(check, "--lora", adapter)...)
	requireCommandRejected(t, "only by its digest", check...)
	requireCommandRejected(t, "which the recipe records", append(check, "--lora", writeTinyAdapter(t, 2))...)
}

func TestHubAdapterEqualsLocalAdapter(t *testing.T) {
	source := writeTinyModel(t)
	adapter, _ := serveHub(t, newTinyAdapter(1), hubtest.Options{})
	requireEqualExports(t, []string{source, "--view", "int8", "--lora", hubtest.Spec + ":2"}, []string{source, "--view", "int8", "--lora", adapter + ":2"})
}

func TestDiffComparesAViewWithTheMergedModel(t *testing.T) {
	source, adapter, out := writeTinyModel(t), writeTinyAdapter(t, 1), filepath.Join(t.TempDir(), "out")
	mustRunQFS(t, "diff", source, "--view", "bf16", "--lora", adapter, "--max-error", "0.003")
	mustRunQFS(t, "export", source, out, "--view", "bf16", "--lora", adapter)
	mustRunQFS(t, "diff", source, out, "--lora", adapter, "--max-error", "0.003")
	if result := runQFS(t, "diff", source, out, "--max-error", "0.003"); result.exitCode != 1 {
		t.Errorf("the merged export against its source: exit code %d, expected 1", result.exitCode)
	}
}

func TestExportPermissionsDoNotExceedAdapter(t *testing.T) {
	source, adapter, out := writeTinyModel(t), writeTinyAdapter(t, 1), filepath.Join(t.TempDir(), "out")
	requireNoError(t, os.Chmod(adapter, 0o750))
	requireNoError(t, os.Chmod(filepath.Join(adapter, "adapter_model.safetensors"), 0o600))
	mustRunQFS(t, "export", source, out, "--view", "bf16", "--lora", adapter, "--hardlink")
	for name, forbiddenBits := range map[string]os.FileMode{".": 0o007, "model.safetensors": 0o077} {
		if info, err := os.Stat(filepath.Join(out, name)); err != nil || info.Mode()&forbiddenBits != 0 {
			t.Errorf("%s: %v, %v", name, info, err)
		}
	}
	requireCommandRejected(t, "never writes into", "export", source, filepath.Join(adapter, "out"), "--view", "bf16", "--lora", adapter)
}

func TestAllowOtherKeepsAPrivateAdapterPrivate(t *testing.T) {
	requireRoot(t)
	adapter := writePublicModel(t, synth.Llama(synth.Tiny)) // An adapter can be next to a model.
	requireNoError(t, newTinyAdapter(1).Write(adapter))
	m := mountQFS(t, adapter, "--view", "bf16", "--lora", adapter, "--allow-other")
	config := m.path("bf16", "config.json")
	if !nobody.canRead(config) {
		t.Fatal("a public adapter is not shared")
	}
	requireNoError(t, os.Chmod(filepath.Join(adapter, "adapter_model.safetensors"), 0o600))
	waitUntil(t, "the mount denies access to other users", func() bool { return !nobody.canRead(config) })
}
