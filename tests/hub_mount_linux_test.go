package tests

import (
	"path/filepath"
	"testing"

	"qfs/internal/hub/hubtest"
	"qfs/internal/synth"
)

func TestHubMountEqualsLocalExport(t *testing.T) {
	directory, _ := serveHub(t, synth.MoE(synth.Tiny).WithShardCount(2), hubtest.Options{Token: hubToken})
	expected := filepath.Join(t.TempDir(), "out")
	mustRunQFS(t, "export", directory, expected, "--view", "fp4-moe")
	mount := mountQFS(t, hubtest.Spec, "--view", "fp4-moe")
	requireEqualExceptSource(t, mount.path("fp4-moe"), expected)
}
