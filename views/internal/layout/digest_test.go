package layout

import (
	"bytes"
	"testing"

	"qfs/internal/checkpoint"
	"qfs/internal/synth"
	"qfs/source"
	"qfs/views/internal/plan"
	"qfs/views/recipe"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// Changing a resolved target models a version of qfs with other defaults.
func TestDigestDependsOnResolvedTargets(t *testing.T) {
	directory := t.TempDir()
	if err := synth.Llama(synth.Size{Layers: 1, Hidden: 256, Intermediate: 128, Vocabulary: 16}).Write(directory); err != nil {
		t.Fatal(err)
	}
	tree := must(source.Open(directory))
	defer tree.Close()
	c := must(checkpoint.Load(tree))
	defer c.Close()
	p := must(plan.Build(plan.Analyze(c), must(recipe.Load("nvfp4")), nil))
	before := must(BuildSafetensors(p, nil))
	beforeDigest := before.GetDigest()
	target := p.ListTargets()[0]
	target.Search = !target.Search
	after := must(BuildSafetensors(p, nil))
	if !bytes.Equal(before.Provenance, after.Provenance) {
		t.Fatal("the provenance must be unchanged")
	}
	if bytes.Equal(beforeDigest, after.GetDigest()) {
		t.Error("the digest is unchanged")
	}
}
