package views

import (
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"qfs/internal/family"
	"qfs/internal/jsonedit"
	"qfs/tensorcodec"
)

// listTableModels returns a header-only checkpoint for each paragraph of the
// architecture table, with two of every repeated module.
func listTableModels() map[string]fs.FS {
	models := map[string]fs.FS{}
	for _, paragraph := range strings.Split(string(must(os.ReadFile("../internal/family/architectures.txt"))), "\n\n")[1:] {
		modelType := strings.Fields(paragraph)[1]
		var names []string
		for line := range strings.Lines(paragraph) {
			if fields := strings.Fields(line); fields[0] == "module" {
				if fields[2] == "experts" {
					fields[1] += ".#.down_proj"
				}
				names = append(names, strings.ReplaceAll(fields[1], "#", "0"), strings.ReplaceAll(fields[1], "#", "1"))
			}
		}
		slices.Sort(names)
		var tensors []tensorcodec.Tensor
		for _, name := range slices.Compact(names) {
			tensors = append(tensors, tensorcodec.Tensor{Name: name + ".weight", DType: tensorcodec.BF16, Shape: []int64{128, 128}})
		}
		if tensors != nil {
			models[modelType] = newSparseCheckpoint(fmt.Sprintf(`{"model_type": %q, "num_hidden_layers": 2}`, modelType), nil, tensors...)
		}
	}
	return models
}

// compileEntries matches a name as compressed-tensors does.
func compileEntries(entries []string) func(string) bool {
	expressions := []string{"$^"}
	for _, entry := range entries {
		if expression, ok := strings.CutPrefix(entry, "re:"); ok {
			expressions = append(expressions, expression)
		}
	}
	pattern := regexp.MustCompile("^(?:" + strings.Join(expressions, "|") + ")")
	return func(name string) bool { return slices.Contains(entries, name) || pattern.MatchString(name) }
}

func TestTargetsSelectEachModuleUnderEveryAlias(t *testing.T) {
	viewCount := 0
	for modelType, tree := range listTableModels() {
		for _, recipe := range []string{"fp8-dynamic", `{base: fp8-dynamic, keep: 're:^\D*\.0\.'}`} {
			v, err := tryBuildView(tree, recipe)
			if err != nil {
				continue
			}
			viewCount++
			isTarget := compileEntries(jsonedit.ToStrings(readConfigValue(v, "quantization_config.config_groups.FP8_DYNAMIC.targets")))
			isIgnored := compileEntries(readConfigList(v, "ignore"))
			for _, m := range v.plan.(safetensorsPlan).Checkpoint().Modules {
				aliases, isQuantized := m.GetAliases(m.Name), v.plan.(safetensorsPlan).IsQuantized(m)
				for i, name := range aliases.List(m.Name) {
					if name = strings.ReplaceAll(name, family.AnyIndex, "1"); m.Experts != "" && i > 0 {
						name += ".0.up_proj"
					}
					if m.Role != family.Embedding && (isTarget(name) != isQuantized || isIgnored(name) == isQuantized) {
						t.Errorf("%s, %s: %s is quantized: %t, but as %s is a target: %t, and ignored: %t",
							modelType, recipe, m.Name, isQuantized, name, isTarget(name), isIgnored(name))
					}
				}
			}
		}
	}
	if viewCount < 600 {
		t.Errorf("%d views were accepted, expected at least 600", viewCount)
	}
}
