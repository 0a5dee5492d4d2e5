//go:build network

package tests

import (
	"os"
	"os/exec"
	"strings"
	"testing"
)

// TestHubRealModel requires network access and huggingface_hub's hf command.
func TestHubRealModel(t *testing.T) {
	model := os.Getenv("QFS_TEST_HUB_MODEL")
	if model == "" {
		t.Fatal("set QFS_TEST_HUB_MODEL to the org/repo of a small model")
	}
	snapshot, err := exec.Command("hf", "download", "--quiet", model).Output()
	if err != nil {
		t.Fatalf("hf download: %v", err)
	}
	t.Setenv("HF_HUB_CACHE", t.TempDir())
	for _, view := range []string{"fp8-block128", "nvfp4"} {
		requireEqualExports(t, []string{"hf://" + model, "--view", view}, []string{strings.TrimSpace(string(snapshot)), "--view", view})
	}
}
