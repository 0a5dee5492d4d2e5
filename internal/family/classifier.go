package family

import (
	"slices"
	"strings"
)

// genericPrefixes are the base model prefixes assumed for modules outside the table.
var genericPrefixes = []string{"model", "transformer"}

// Classifier classifies the modules of one checkpoint. It is not safe for concurrent use.
type Classifier struct {
	architecture *Architecture
	// templates is keyed by a module's name with storedIndex for each number.
	templates map[string]*classTemplate
	pattern   []byte
}

// classTemplate is a Class without the parts that depend on a name's numbers.
type classTemplate struct {
	class Class
	// expertsDepth is the number of components in Class.Experts.
	expertsDepth int
}

// NewClassifier returns a classifier for the architecture.
func (a *Architecture) NewClassifier() *Classifier {
	return &Classifier{architecture: a, templates: map[string]*classTemplate{}}
}

// Classify returns the class of a 2-D module.
func (c *Classifier) Classify(module string) Class {
	c.pattern = c.pattern[:0]
	for component := range strings.SplitSeq(module, ".") {
		if IsIndex(component) {
			component = storedIndex
		}
		c.pattern = append(append(c.pattern, component...), '.')
	}
	template := c.templates[string(c.pattern)]
	if template == nil {
		pattern := string(c.pattern)
		template = c.architecture.buildTemplate(strings.Split(strings.TrimSuffix(pattern, "."), "."))
		c.templates[pattern] = template
	}
	class := template.class
	if class.Fusion.Name != "" {
		class.Fusion.Parent, _ = SplitName(module)
	}
	expertsEnd := -1
	for range template.expertsDepth {
		expertsEnd += 1 + strings.IndexByte(module[expertsEnd+1:], '.')
	}
	class.Experts = module[:max(expertsEnd, 0)]
	return class
}

func (a *Architecture) buildTemplate(components []string) *classTemplate {
	if part := a.parts[components[0]]; part != nil && len(components) > 1 && a.facts.findRecord(components).record == nil {
		return part.buildTemplate(components[1:]).addPrefix(components[0])
	}
	template := &classTemplate{class: classifyByName(components)}
	class := &template.class
	// The table lists a layer's routed experts once, by their common prefix.
	key, match := components, a.facts.findRecord(components)
	if depth := slices.Index(components, expertsComponent) + 1; match.record == nil && depth > 0 && depth+1 < len(components) && components[depth] == storedIndex {
		if expertsMatch := a.facts.findRecord(components[:depth]); expertsMatch.record != nil || class.Role.IsProjection() {
			key, match, class.Role, template.expertsDepth = components[:depth], expertsMatch, RoutedExpert, depth
		}
	}

	neighbors, sharedCount := a.facts.findNeighbors(key)
	class.aliases = &aliasRules{layerCount: a.LayerCount}
	if match.record != nil {
		class.aliases.transformers, class.aliases.vllm = match.adaptRewrites(match.transformers), match.adaptRewrites(match.vllm)
		class.applyRecord(match.record)
	}
	if match.record != nil && match.class.Role != Unknown {
		return template
	}
	class.aliases.inherit(key, neighbors, sharedCount)
	switch textRecord := a.textFacts.findRecordBySuffix(key); {
	case len(neighbors) > 0 && !slices.ContainsFunc(neighbors, func(r *record) bool { return r.class.Role != Tower }),
		class.Role == Tower, a.isOutsideLanguageModel(components, class.Role):
		class.Role, template.expertsDepth = Tower, 0
	case textRecord != nil && (textRecord.class.Role == RoutedExpert) == (template.expertsDepth > 0):
		class.applyRecord(textRecord)
	case class.Role == Unknown && match.record != nil && class.Split != Replicated && slices.Contains(components, storedIndex):
		// vLLM builds a tensor-parallel linear layer for it in every block.
		if class.Role = MLP; strings.Contains(strings.Join(components, "."), "att") {
			class.Role = Attention
		}
	}
	return template
}

// addPrefix moves a template under one more leading component.
func (t *classTemplate) addPrefix(prefix string) *classTemplate {
	for _, rewrites := range [][]rewrite{t.class.aliases.transformers, t.class.aliases.vllm} {
		for i, rule := range rewrites {
			rewrites[i] = rewrite{rule.dropCount + 1, slices.Concat([]string{prefix}, rule.prefix)}
		}
	}
	if t.expertsDepth > 0 {
		t.expertsDepth++
	}
	return t
}

func (a *Architecture) isOutsideLanguageModel(components []string, role Role) bool {
	return a.languageModelRoot != "" && (role == Unknown || role.IsProjection()) && components[0] != "mtp" &&
		!strings.HasPrefix(strings.Join(components, "."), a.languageModelRoot)
}

// applyRecord overrides what the name rules guessed.
func (c *Class) applyRecord(r *record) {
	// The name rules know small gates that are too sensitive to quantize.
	if r.class.Role != Unknown && (c.Role != NeverQuantized || !r.class.Role.IsProjection()) {
		c.Role = r.class.Role
	}
	c.Traits, c.IsListed = c.Traits|r.class.Traits, true
	if r.hasSplit {
		c.Split, c.Parts = r.class.Split, r.class.Parts
	}
	if r.class.Fusion.Name != "" {
		c.Fusion.Name, c.IsLastInFusion = r.class.Fusion.Name, r.class.IsLastInFusion
	}
}

// recordMatch is a record whose pattern equals a name, apart from a base model prefix.
type recordMatch struct {
	*record
	// namePrefixCount and recordPrefixCount are 1 if that side has its own prefix, or 0.
	namePrefixCount, recordPrefixCount int
}

func (f *typeFacts) findRecord(components []string) recordMatch {
	for namePrefixCount := range 2 {
		if namePrefixCount == 1 && (len(components) < 2 || !slices.Contains(f.prefixes, components[0])) {
			break
		}
		pattern := normalizeExpertNames(components[namePrefixCount:])
		if r := f.recordsByPattern[pattern]; r != nil {
			return recordMatch{r, namePrefixCount, 0}
		}
		for _, prefix := range f.prefixes {
			if r := f.recordsByPattern[prefix+"."+pattern]; r != nil {
				return recordMatch{r, namePrefixCount, 1}
			}
		}
	}
	return recordMatch{}
}

// normalizeExpertNames joins components, with "expert_#" for Switch Transformers' "expert_3".
func normalizeExpertNames(components []string) string {
	components = slices.Clone(components)
	for i, component := range components {
		if number, ok := strings.CutPrefix(component, "expert_"); ok && IsIndex(number) {
			components[i] = "expert_" + storedIndex
		}
	}
	return strings.Join(components, ".")
}

// adaptRewrites converts rewrites of the record's pattern, and that pattern itself,
// to rewrites of the matched name.
func (m recordMatch) adaptRewrites(rewrites []rewrite) (adapted []rewrite) {
	if m.namePrefixCount+m.recordPrefixCount == 0 {
		return slices.Clone(rewrites)
	}
	for _, rule := range append([]rewrite{{}}, rewrites...) {
		if rule.dropCount < m.recordPrefixCount {
			rule = rewrite{1, slices.Concat(rule.prefix, m.components[:1])}
		}
		adapted = append(adapted, rewrite{rule.dropCount - m.recordPrefixCount + m.namePrefixCount, rule.prefix})
	}
	return adapted
}

// findRecordBySuffix finds a module of a language model that is nested under any prefix.
func (f *typeFacts) findRecordBySuffix(components []string) *record {
	for start := 0; start < len(components) && components[start] != storedIndex; start++ {
		if r := f.findRecord(components[start:]).record; r != nil && (len(components)-start > 1 || !r.class.Role.IsProjection()) {
			return r
		}
	}
	return nil
}

// findNeighbors returns transformers' records that share the longest prefix with components.
func (f *typeFacts) findNeighbors(components []string) (neighbors []*record, sharedCount int) {
	for _, r := range f.records {
		count := 0
		for count < min(len(components), len(r.components)) && components[count] == r.components[count] {
			count++
		}
		if r.class.Role == Unknown || count == 0 || count < sharedCount {
			continue
		}
		if count > sharedCount {
			neighbors, sharedCount = nil, count
		}
		neighbors = append(neighbors, r)
	}
	return neighbors, sharedCount
}

// inherit adds the rewrites of neighbors that change only their sharedCount first
// components. Without neighbors, it adds or removes a generic base model prefix.
func (r *aliasRules) inherit(components []string, neighbors []*record, sharedCount int) {
	appendApplicable := func(dst, rewrites []rewrite) []rewrite {
		for _, rule := range rewrites {
			isEqual := func(other rewrite) bool {
				return other.dropCount == rule.dropCount && slices.Equal(other.prefix, rule.prefix)
			}
			if rule.dropCount <= sharedCount && !slices.ContainsFunc(dst, isEqual) {
				dst = append(dst, rule)
			}
		}
		return dst
	}
	for _, neighbor := range neighbors {
		r.transformers, r.vllm = appendApplicable(r.transformers, neighbor.transformers), appendApplicable(r.vllm, neighbor.vllm)
	}
	switch {
	case len(neighbors) > 0 || len(components) == 1:
	case slices.Contains(genericPrefixes, components[0]):
		r.transformers = append(r.transformers, rewrite{dropCount: 1})
	default:
		r.transformers = append(r.transformers, rewrite{prefix: genericPrefixes[:1]})
	}
}
