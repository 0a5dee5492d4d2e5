package lora

import (
	"cmp"
	"slices"
	"strings"
	"sync"

	"qfs/internal/checkpoint"
	"qfs/internal/family"
)

// nameResolver maps the names that transformers uses, and so PEFT, to a checkpoint's.
type nameResolver struct {
	// getRenames maps leading components in transformers to the stored ones that they can stand for.
	getRenames func() map[string][]string
}

func newNameResolver(c *checkpoint.Checkpoint) nameResolver {
	return nameResolver{sync.OnceValue(func() map[string][]string { return collectRenames(c.Modules) })}
}

// collectRenames generalizes the aliases of modules to prefixes, because the architecture
// table has no aliases for norms, routers or embeddings.
func collectRenames(modules []*checkpoint.Module) map[string][]string {
	renames := map[string][]string{}
	for i, m := range modules {
		if m.Traits.Has(family.Reshaped) || i > 0 && m.Experts != "" && m.Experts == modules[i-1].Experts {
			continue
		}
		for _, alias := range m.GetAliases(m.Name).Transformers {
			from, to := strings.SplitAfter(alias+".", "."), strings.SplitAfter(cmp.Or(m.Experts, m.Name)+".", ".")
			for len(from) > 0 && len(to) > 0 && from[len(from)-1] == to[len(to)-1] {
				from, to = from[:len(from)-1], to[:len(to)-1]
			}
			if prefix, storedPrefix := strings.Join(from, ""), strings.Join(to, ""); !slices.Contains(renames[prefix], storedPrefix) {
				renames[prefix] = append(renames[prefix], storedPrefix)
			}
		}
	}
	return renames
}

// resolve returns the stored name for which exists is true, or "" unless there is exactly one.
// The name itself takes precedence, and then the longest renamed prefix.
func (r nameResolver) resolve(name string, exists func(storedName string) bool) string {
	if exists(name) {
		return name
	}
	dotted := name + "."
	for length := len(dotted); length >= 0; length-- {
		if length > 0 && dotted[length-1] != '.' {
			continue
		}
		var matches []string
		for _, storedPrefix := range r.getRenames()[dotted[:length]] {
			if candidate := strings.TrimSuffix(storedPrefix+dotted[length:], "."); exists(candidate) {
				matches = append(matches, candidate)
			}
		}
		if len(matches) == 1 {
			return matches[0]
		} else if len(matches) > 1 {
			break
		}
	}
	return ""
}

// findModule returns the module that transformers loads unchanged under name, or nil.
func (m *merger) findModule(name string) *checkpoint.Module {
	module := m.base.FindModule(m.names.resolve(name, func(storedName string) bool { return m.base.FindModule(storedName) != nil }))
	if module != nil && module.Name != name && module.Traits.Has(family.Reshaped) {
		return nil
	}
	return module
}

// findTensor returns the tensor that transformers loads under name, or nil.
func (m *merger) findTensor(name string) *checkpoint.Tensor {
	return m.base.FindTensor(m.names.resolve(name, func(storedName string) bool { return m.base.FindTensor(storedName) != nil }))
}
