package views

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"testing/fstest"
	"time"

	"qfs/internal/synth"
	"qfs/source"
)

func openViewOfTree(t *testing.T, tree fs.FS, recipeText string) *View {
	t.Helper()
	recipePath := filepath.Join(t.TempDir(), "recipe.yaml")
	if err := os.WriteFile(recipePath, []byte(recipeText), 0o600); err != nil {
		t.Fatal(err)
	}
	s := must(Open(tree, Options{}))
	t.Cleanup(func() { _ = s.Close() })
	return must(s.View(must(LoadRecipe(recipePath))))
}

// hasSameMetadata is the condition on which rsync skips a file.
func hasSameMetadata(a, b fs.FS, name string) bool {
	infoA, infoB := must(fs.Stat(a, name)), must(fs.Stat(b, name))
	return infoA.Size() == infoB.Size() && infoA.ModTime().Unix() == infoB.ModTime().Unix()
}

// requireDistinctShards requires shards of equal size, with different bytes and mtimes.
func requireDistinctShards(t *testing.T, a, b fs.FS) {
	t.Helper()
	contentA, contentB := must(fs.ReadFile(a, "model.safetensors")), must(fs.ReadFile(b, "model.safetensors"))
	if len(contentA) != len(contentB) || bytes.Equal(contentA, contentB) {
		t.Fatal("the shards must have equal sizes and different bytes")
	}
	if hasSameMetadata(a, b, "model.safetensors") {
		t.Error("shards with different bytes have the same size and mtime")
	}
}

const (
	scaledRecipe = "rules: [{role: projections, scheme: fp8-block, scale: f32}]"
	pow2Recipe   = "rules: [{role: projections, scheme: fp8-block, scale: pow2}]"
)

func TestModTimeDependsOnTheRecipe(t *testing.T) {
	files := generateCheckpoint(t, synth.Llama(smallSize))
	files["tokenizer.json"] = &fstest.MapFile{Data: []byte("{}")}
	scaled, pow2 := openViewOfTree(t, files, scaledRecipe), openViewOfTree(t, files, pow2Recipe)
	requireDistinctShards(t, scaled, pow2)
	if !hasSameMetadata(scaled, pow2, "tokenizer.json") {
		t.Error("an unmodified file has different mtimes in two views")
	}
}

func TestModTimeDependsOnTheSource(t *testing.T) {
	for name, modTimes := range map[string][2]time.Time{
		"same second":      {time.Unix(1.7e9, 0), time.Unix(1.7e9, 5e8)},
		"normalized mtime": {time.Unix(1, 0), time.Unix(1, 0)},
	} {
		t.Run(name, func(t *testing.T) {
			files := generateCheckpoint(t, synth.Llama(smallSize))
			var views [2]*View
			for i, modTime := range modTimes {
				shard, directory := files["model.safetensors"].Data, t.TempDir()
				shard[len(shard)-2]++
				if err := os.CopyFS(directory, files); err != nil {
					t.Fatal(err)
				}
				for name := range files {
					if err := os.Chtimes(filepath.Join(directory, name), modTime, modTime); err != nil {
						t.Fatal(err)
					}
				}
				tree := must(source.Open(directory))
				defer tree.Close()
				views[i] = openViewOfTree(t, tree, scaledRecipe)
			}
			requireDistinctShards(t, views[0], views[1])
		})
	}
}

func TestModTimeIsStableAndInThePast(t *testing.T) {
	files := generateCheckpoint(t, synth.Llama(smallSize))
	for _, file := range files {
		file.ModTime = time.Now().Add(time.Hour)
	}
	first := openViewOfTree(t, files, scaledRecipe)
	files["README.md"] = &fstest.MapFile{Data: []byte("a new model card")}
	second := openViewOfTree(t, files, scaledRecipe)
	for _, entry := range first.getEntries() {
		if !hasSameMetadata(first, second, entry.Path) || entry.ModTime.After(time.Now()) || entry.ModTime.Nanosecond() != 0 {
			t.Errorf("%s: mtime %s is unstable, in the future or not in whole seconds", entry.Path, entry.ModTime)
		}
	}
}
