package format

import (
	"slices"
	"strconv"
	"strings"

	"qfs/internal/family"
)

// buildFP8SkipList returns the skip list, and how transformers would misread it, if
// it would. vLLM matches an entry exactly. transformers matches it as a regular
// expression at the start of a name, or as any suffix. SGLang matches it as any
// consecutive components.
func buildFP8SkipList(model *Model) (entries []string, defect string) {
	names := model.listSkippedNames()
	for _, name := range slices.Concat(names.modules, names.experts, names.vllmModules, names.vllmExperts, names.transformersModules, names.subtrees) {
		entries = append(entries, expandAnyIndex(name, model.Architecture.LayerCount)...)
	}
	entries = SortUnique(entries)
	if model.Architecture.Flags.Has(family.TransformersBreaksSkipList) {
		defect = "renames the entries of this model type's FP8 skip list"
	}
	isAmbiguous := findAmbiguousEntries(model, entries)
	for i, entry := range entries {
		switch {
		case !isAmbiguous[entry]:
		case names.projections[entry]:
			defect = "would apply the skip list entry " + entry + " to a quantized layer"
		case slices.Contains(names.subtrees, entry):
			entries[i] = "^" + entry
		default:
			entries[i] = entry + "$"
		}
	}
	return entries, defect
}

// addEmptyName returns ignored_layers, which only vLLM and SGLang read. In transformers'
// modules_to_not_convert, the empty name would be a suffix of every layer.
func addEmptyName(model *Model, entries []string) []string {
	if slices.ContainsFunc(model.Modules, func(module Module) bool { return module.Traits.Has(family.VLLMUnnamed) && !module.IsQuantized }) {
		return append([]string{""}, entries...)
	}
	return entries
}

// expandAnyIndex returns one name per index for vLLM, which has no wildcards. Some
// models number their layers up to twice the layer count.
func expandAnyIndex(name string, layerCount int) (names []string) {
	components := strings.Split(name, ".")
	first := slices.Index(components, family.AnyIndex)
	if first < 0 {
		return []string{name}
	}
	for i, component := range components {
		if component == family.AnyIndex {
			components[i] = `\d+`
		}
	}
	if layerCount == 0 {
		return []string{strings.Join(components, ".")}
	}
	for layer := range 2 * layerCount {
		components[first] = strconv.Itoa(layer)
		names = append(names, strings.Join(components, "."))
	}
	return names
}

// findAmbiguousEntries returns the entries that also match a quantized module.
func findAmbiguousEntries(model *Model, sortedEntries []string) map[string]bool {
	isAmbiguous := map[string]bool{}
	markIfListed := func(text string) {
		if _, isListed := slices.BinarySearch(sortedEntries, text); isListed {
			isAmbiguous[text] = true
		}
	}
	for module := range model.iterateUnits() {
		if !module.IsQuantized {
			continue
		}
		for _, name := range append(module.GetAliases(module.Name).Transformers, module.Name) {
			for start := range len(name) {
				markIfListed(name[start:])
			}
			for prefix, _ := family.SplitName(name); prefix != ""; prefix, _ = family.SplitName(prefix) {
				for components, hasMore := prefix, true; hasMore; _, components, hasMore = strings.Cut(components, ".") {
					markIfListed(components)
				}
			}
		}
	}
	return isAmbiguous
}
