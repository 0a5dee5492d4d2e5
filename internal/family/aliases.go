package family

import (
	"slices"
	"strconv"
	"strings"
)

// The placeholders that stand for a whole component of a name.
const (
	// AnyIndex in an alias stands for every number.
	AnyIndex = "*"
	// storedIndex is the next number of the stored name.
	storedIndex = "#"
	// offsetIndex is storedIndex plus the model's layer count.
	offsetIndex = "$"
)

// rewrite replaces the first dropCount components of a name with prefix.
type rewrite struct {
	dropCount int
	prefix    []string
}

type aliasRules struct {
	transformers, vllm []rewrite
	layerCount         int
}

// Aliases are the names that loaders give a module, besides its stored name.
type Aliases struct {
	// Transformers has the name under each model class.
	Transformers []string
	// VLLM has the names that vLLM and SGLang look up, which may be those of fused layers.
	VLLM []string
}

// List returns storedName followed by all aliases.
func (a Aliases) List(storedName string) []string {
	return slices.Concat([]string{storedName}, a.Transformers, a.VLLM)
}

// GetAliases returns the aliases of the module or, for a routed expert, of c.Experts.
func (c *Class) GetAliases(module string) (aliases Aliases) {
	if c.Experts != "" {
		module = c.Experts
	}
	if c.aliases != nil {
		components := strings.Split(module, ".")
		aliases.Transformers = c.aliases.applyRewrites(c.aliases.transformers, components)
		aliases.VLLM = c.aliases.applyRewrites(c.aliases.vllm, components)
	}
	if c.Experts == "" && c.Fusion.Name != "" {
		fusedName := strings.TrimPrefix(c.Fusion.Parent+"."+c.Fusion.Name, ".")
		if !slices.Contains(aliases.VLLM, fusedName) {
			aliases.VLLM = append(aliases.VLLM, fusedName)
		}
	}
	if c.aliases != nil && c.aliases.layerCount > 0 {
		for _, name := range append([]string{module}, aliases.VLLM...) {
			if drafterName := getDrafterName(name, c.aliases.layerCount); drafterName != "" && !slices.Contains(aliases.VLLM, drafterName) {
				aliases.VLLM = append(aliases.VLLM, drafterName)
			}
		}
	}
	return aliases
}

// getDrafterName returns another name that vLLM's multi-token prediction classes
// give a module, or "". They continue the numbering of the model's layers.
func getDrafterName(name string, layerCount int) string {
	components := strings.Split(name, ".")
	position := slices.IndexFunc(components, IsIndex)
	if position < 1 {
		return ""
	}
	index, _ := strconv.Atoi(components[position])
	switch list, rest := components[position-1], components[position+1:]; {
	case strings.HasPrefix(list, "mtp"):
		return strings.Join(slices.Concat([]string{"model", "layers", strconv.Itoa(layerCount + index)}, rest), ".")
	case list == "layers" && position == 2 && components[0] == "model" && index >= layerCount:
		return strings.Join(slices.Concat(components[:position+1], []string{"mtp_block"}, rest), ".")
	}
	return ""
}

func (r *aliasRules) applyRewrites(rewrites []rewrite, components []string) (names []string) {
	for _, rule := range rewrites {
		indexes := slices.DeleteFunc(slices.Clone(components[:rule.dropCount]), func(c string) bool { return !IsIndex(c) })
		renamed := slices.Concat(rule.prefix, components[rule.dropCount:])
		for i, placeholder := range rule.prefix {
			if len(indexes) == 0 || placeholder != storedIndex && placeholder != offsetIndex && placeholder != AnyIndex {
				continue
			}
			if placeholder == storedIndex {
				renamed[i] = indexes[0]
			} else if number, err := strconv.Atoi(indexes[0]); placeholder == offsetIndex && err == nil {
				renamed[i] = strconv.Itoa(number + r.layerCount)
			}
			indexes = indexes[1:]
		}
		if name := strings.Join(renamed, "."); name != "" && !slices.Equal(renamed, components) && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

// GeneralizeIndexes replaces each number in a name with [AnyIndex].
func GeneralizeIndexes(name string) string {
	components := strings.Split(name, ".")
	for i, component := range components {
		if IsIndex(component) {
			components[i] = AnyIndex
		}
	}
	return strings.Join(components, ".")
}
