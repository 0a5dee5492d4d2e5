package format

import (
	"cmp"
	"iter"
	"slices"
	"strings"

	"qfs/internal/family"
	"qfs/quant"
)

// Model is the result of a plan, as far as a config must describe it.
type Model struct {
	Architecture *family.Architecture
	// Modules are sorted by name.
	Modules []Module
	// UnknownStacks has a module for each expert tensor whose layout qfs does not know.
	UnknownStacks []Module
	// FollowsReference means that the base config was written for another checkpoint.
	FollowsReference bool
	// RequestsPow2 means that the recipe asks for power-of-two scales.
	RequestsPow2 bool
}

// Module is one 2-D weight of a [Model].
type Module struct {
	Name string
	*family.Class
	// Target is nil unless the plan assigns the module a quantizing scheme.
	Target *Target
	// IsQuantized is also true for quantized tensors that are copied from the source.
	IsQuantized bool
	// Format and HasPow2Scales apply if IsQuantized.
	Format        quant.Format
	HasPow2Scales bool
	// IsStacked means that the source stores the module in a 3-D tensor.
	IsStacked bool
	// DiffersFromBase means that the config to amend does not describe the module.
	DiffersFromBase bool
}

// GetUnitName returns the name that the module's aliases belong to.
func (m *Module) GetUnitName() string { return cmp.Or(m.Experts, m.Name) }

// iterateUnits yields each module, except routed experts that have the same layer
// and scheme as the previous one.
func (m *Model) iterateUnits() iter.Seq[*Module] {
	return func(yield func(*Module) bool) {
		for i := range m.Modules {
			module := &m.Modules[i]
			if previous := &m.Modules[max(i-1, 0)]; i > 0 && module.Experts != "" && module.Experts == previous.Experts &&
				module.Target == previous.Target && module.DiffersFromBase == previous.DiffersFromBase && module.IsQuantized == previous.IsQuantized {
				continue
			}
			if !yield(module) {
				return
			}
		}
	}
}

func isQuantized(module Module) bool     { return module.IsQuantized }
func differsFromBase(module Module) bool { return module.DiffersFromBase }
func isAnyModule(Module) bool            { return true }

// HasTargets reports whether the plan assigns any module a quantizing scheme.
func (m *Model) HasTargets() bool {
	return slices.ContainsFunc(m.Modules, func(module Module) bool { return module.Target != nil })
}

func (m *Model) hasOnlyPow2Scales() bool {
	return !slices.ContainsFunc(m.Modules, func(module Module) bool { return module.IsQuantized && !module.HasPow2Scales })
}

// listDescendants returns the modules whose names start with parent and a dot.
func (m *Model) listDescendants(parent string) []Module {
	compareName := func(module Module, name string) int { return strings.Compare(module.Name, name) }
	start, _ := slices.BinarySearchFunc(m.Modules, parent+".", compareName)
	end, _ := slices.BinarySearchFunc(m.Modules, parent+"/", compareName) // "/" follows "." in ASCII
	return m.Modules[start:end]
}

func (m *Model) hasQuantizedDescendant(parent string) bool {
	return slices.ContainsFunc(m.listDescendants(parent), isQuantized)
}

// schemeGroup is the modules that share a scheme and block size.
type schemeGroup struct {
	*Target
	modules     []*Module
	expertCount int
}

func (m *Model) groupModulesByScheme(include func(Module) bool) (groups []*schemeGroup) {
	for i := range m.Modules {
		module := &m.Modules[i]
		if module.Target == nil || !include(*module) {
			continue
		}
		index := slices.IndexFunc(groups, func(group *schemeGroup) bool { return group.SharesConfigWith(module.Target) })
		if index < 0 {
			index, groups = len(groups), append(groups, &schemeGroup{Target: module.Target})
		}
		groups[index].modules = append(groups[index].modules, module)
		if module.Role == family.RoutedExpert {
			groups[index].expertCount++
		}
	}
	return groups
}
