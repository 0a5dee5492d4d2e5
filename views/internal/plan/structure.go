package plan

import (
	"cmp"
	"slices"

	"qfs/internal/checkpoint"
	"qfs/internal/family"
	"qfs/views/internal/compat"
)

// Structure is the analysis of a checkpoint that all of its plans share.
type Structure struct {
	checkpoint *checkpoint.Checkpoint
	// groups partition the modules into sets that must share a scheme.
	groups [][]*checkpoint.Module
	// isQuantized means that the publisher has already chosen what to quantize.
	isQuantized bool
	// isVerified means that the table describes the code that builds the model.
	isVerified, hasTiedHead bool
	stackForm               family.QuantizedForm
	attention               compat.Attention
}

// Analyze groups a checkpoint's modules.
func Analyze(c *checkpoint.Checkpoint) *Structure {
	s := &Structure{
		checkpoint:  c,
		isQuantized: slices.ContainsFunc(c.Modules, func(m *checkpoint.Module) bool { return m.IsQuantized() }),
		attention:   compat.ReadAttention(c),
	}
	isGuessed := func(m *checkpoint.Module) bool { return !m.IsListed && isEligible(m) }
	s.isVerified = c.Architecture.IsVerified() && (!c.GetSetting("auto_map").Exists() || !slices.ContainsFunc(c.Modules, isGuessed))
	s.hasTiedHead = c.GetSetting("tie_word_embeddings").Bool()
	if len(c.Stacks) > 0 {
		s.stackForm = c.Stacks[0].Layout.Quantized
	}
	s.groups = groupModules(c.Modules)
	return s
}

// groupModules joins the modules that have a name in common in any loader, such as
// that of a fused layer or of a layer's experts. A config cannot tell them apart.
func groupModules(modules []*checkpoint.Module) (groups [][]*checkpoint.Module) {
	roots := make([]int, len(modules))
	findRoot := func(index int) int {
		for roots[index] != index {
			roots[index] = roots[roots[index]]
			index = roots[index]
		}
		return index
	}
	firstIndexes := map[string]int{}
	for i, m := range modules {
		if roots[i] = i; i > 0 && m.Experts != "" && m.Experts == modules[i-1].Experts {
			roots[i] = i - 1
			continue
		}
		for _, name := range m.GetAliases(m.Name).List(cmp.Or(m.Experts, m.Name)) {
			if first, ok := firstIndexes[name]; !ok {
				firstIndexes[name] = i
			} else {
				a, b := findRoot(first), findRoot(i)
				roots[max(a, b)] = min(a, b)
			}
		}
	}
	groupIndexes := make([]int, len(modules))
	for i, m := range modules {
		root := findRoot(i)
		if root == i {
			groupIndexes[i], groups = len(groups), append(groups, nil)
		}
		groups[groupIndexes[root]] = append(groups[groupIndexes[root]], m)
	}
	return groups
}
