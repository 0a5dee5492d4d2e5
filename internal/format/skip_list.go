package format

import (
	"maps"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"qfs/internal/family"
)

// skippedNames are the names of everything that a view leaves unquantized. Loaders do
// not detect a missing scale, so an omission gives wrong results instead of an error.
type skippedNames struct {
	// modules and experts are stored names.
	modules, experts []string
	// vllmModules and vllmExperts are aliases that vLLM matches exactly.
	vllmModules, vllmExperts []string
	// transformersModules and subtrees are aliases that only transformers needs.
	transformersModules, subtrees []string
	// projections are the names, among all of these, that vLLM may build quantized.
	projections map[string]bool
}

func (n *skippedNames) listStoredNames() []string {
	return SortUnique(slices.Concat(n.modules, n.experts))
}

// SortUnique sorts names in place, and returns them without duplicates.
func SortUnique(names []string) []string {
	slices.Sort(names)
	return slices.Compact(names)
}

func (m *Model) listSkippedNames() *skippedNames {
	names := &skippedNames{projections: map[string]bool{}}
	for _, module := range m.Modules {
		if !module.IsQuantized && !module.IsStacked {
			names.modules = append(names.modules, module.Name)
		}
	}
	if !slices.ContainsFunc(m.Modules, func(module Module) bool { return module.Role == family.Tower && module.IsQuantized }) {
		names.subtrees = slices.Clone(m.Architecture.TowerRoots)
	}
	for _, module := range m.UnknownStacks {
		names.addExperts(&module)
	}
	quantizedNames := map[string]bool{}
	for module := range m.iterateUnits() {
		switch {
		case module.IsQuantized:
			for _, name := range module.GetAliases(module.Name).List(module.Name) {
				quantizedNames[family.GeneralizeIndexes(name)] = true
			}
		case module.Experts == "":
			names.addAliases(module, m.Architecture.TowerRoots)
		case !m.hasQuantizedDescendant(module.Experts):
			names.addExperts(module)
		}
	}
	// A tied head has no tensor, but loaders still build it.
	if !slices.ContainsFunc(m.Modules, func(module Module) bool { return module.Role == family.Head && module.IsQuantized }) {
		names.modules = append(names.modules, "lm_head")
	}
	for _, name := range m.Architecture.UnstoredNames {
		if !quantizedNames[name] {
			names.transformersModules = append(names.transformersModules, name)
		}
	}
	return names
}

func (n *skippedNames) addExperts(module *Module) {
	aliases := module.GetAliases(module.Name)
	n.experts, n.vllmExperts = append(n.experts, module.Experts), append(n.vllmExperts, aliases.VLLM...)
	n.subtrees = append(n.subtrees, aliases.Transformers...)
}

func (n *skippedNames) addAliases(module *Module, towerRoots []string) {
	if module.Role == family.Embedding && module.Traits.Has(family.TransformersUnquantized) {
		return
	}
	aliases := module.GetAliases(module.Name)
	n.vllmModules = append(n.vllmModules, aliases.VLLM...)
	if module.Role.IsProjection() && !module.Traits.Has(family.VLLMUnquantized) {
		for _, name := range append(aliases.VLLM, module.Name) {
			n.projections[name] = true
		}
	}
	for _, name := range aliases.Transformers {
		// transformers compiles each entry for each layer, so short lists load faster.
		isCovered := func(root string) bool { return strings.HasPrefix(name, root+".") && slices.Contains(n.subtrees, root) }
		if !slices.ContainsFunc(towerRoots, isCovered) {
			n.transformersModules = append(n.transformersModules, name)
		}
	}
}

// listLoaderNames returns every name under which a loader looks up a module.
func (m *Model) listLoaderNames(module *Module) (names []string) {
	for _, alias := range module.GetAliases(module.Name).List(module.GetUnitName()) {
		names = append(names, expandAnyIndex(alias, m.Architecture.LayerCount)...)
		if module.Experts != "" {
			names = append(names, alias+".0.gate_proj", alias+".0.up_proj", alias+".0.down_proj")
		}
	}
	return names
}

// amendSkipList removes from the skip list of settings the entries that match a
// newly quantized module. It adds additions, the newly unquantized modules, and
// the unquantized modules that the removed entries matched.
func (m *Model) amendSkipList(dialect Dialect, settings gjson.Result, additions []string) []string {
	entries := listSkipEntries(settings)
	skipList, removed := CompileModuleList(dialect, entries...), map[string]bool{}
	removeEntries := func(name string) {
		for entry := range skipList.findEntries(name) {
			removed[entry] = true
		}
	}
	for module := range m.iterateUnits() {
		if module.DiffersFromBase && module.IsQuantized {
			for _, name := range m.listLoaderNames(module) {
				removeEntries(name)
			}
		}
	}
	for _, module := range m.Modules {
		if module.DiffersFromBase && module.IsQuantized {
			removeEntries(module.Name)
		} else if module.DiffersFromBase {
			additions = append(additions, module.Name, module.Experts)
		}
	}
	entries = slices.DeleteFunc(append([]string{}, entries...), func(entry string) bool { return removed[entry] })
	removedList := CompileModuleList(dialect, slices.Collect(maps.Keys(removed))...)
	for _, module := range m.Modules {
		if !module.IsQuantized && removedList.Contains(module.Name) {
			additions = append(additions, module.Name)
		}
	}
	seen := map[string]bool{"": true}
	return slices.DeleteFunc(append(entries, additions...), func(entry string) bool {
		isDuplicate := seen[entry]
		seen[entry] = true
		return isDuplicate
	})
}
