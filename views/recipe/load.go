package recipe

import (
	"embed"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"sync"

	"qfs/internal/ggufmix"
	"qfs/internal/jsonedit"
)

//go:embed builtin/*.yaml
var builtinFiles embed.FS

// ListDefaults returns the built-in views that a mount shows by default.
func ListDefaults() []string {
	return []string{"bf16", "fp8-block128", "fp8-1d-256", "fp4-moe", "fp8-dynamic", "int8", "int4", "mxfp4", "nvfp4"}
}

// ListBuiltins returns the default views, followed by the other embedded recipes.
func ListBuiltins() []string {
	names := ListDefaults()
	entries, _ := builtinFiles.ReadDir("builtin") // the embed directive guarantees that it exists
	for _, entry := range entries {
		if name := strings.TrimSuffix(entry.Name(), ".yaml"); !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

// ListGGUF returns the built-in GGUF views, from the largest to the smallest.
func ListGGUF() []string {
	names := ggufmix.ListNames()
	for i := range names {
		names[i] = "gguf-" + names[i]
	}
	return names
}

// Load returns a built-in view's recipe, or reads a YAML file.
func Load(nameOrPath string) (*Recipe, error) {
	if slices.Contains(ListBuiltins(), nameOrPath) {
		text, err := builtinFiles.ReadFile("builtin/" + nameOrPath + ".yaml")
		if err != nil {
			return nil, err
		}
		return Parse(nameOrPath+".yaml", text)
	}
	text, err := readRecipeFile(nameOrPath)
	if errors.Is(err, fs.ErrNotExist) && !strings.ContainsAny(nameOrPath, "./") {
		return nil, newUnknownViewError("view", nameOrPath)
	}
	if err != nil {
		return nil, err
	}
	return Parse(nameOrPath, text)
}

func readRecipeFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, maxRecipeBytes+1))
}

// FindEquivalentBuiltin returns the name of the built-in view that gives the same tensors as r, or "".
func FindEquivalentBuiltin(r *Recipe) string {
	if r.reference != "" {
		return ""
	}
	return getBuiltinNames()[string(jsonedit.Marshal(r.Settings))]
}

// getBuiltinNames maps the JSON of each built-in view's settings to its name.
var getBuiltinNames = sync.OnceValue(func() map[string]string {
	names := map[string]string{}
	for _, name := range ListBuiltins() {
		if builtin, err := Load(name); err == nil {
			names[string(jsonedit.Marshal(builtin.Settings))] = name
		}
	}
	return names
})
