package plan

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"qfs/internal/checkpoint"
	"qfs/internal/family"
	"qfs/internal/format"
	"qfs/internal/namerange"
	"qfs/internal/termsafe"
	"qfs/views/recipe"
)

// checkRecipe returns an error if the recipe does not apply to the checkpoint.
func (b *builder) checkRecipe() error {
	c, r := b.checkpoint, b.recipe
	if err := c.CheckDecodable(); err != nil && !r.CopiesUnselected() {
		return err
	}
	errs := append(checkPatterns(c, b.matchers.keep, false), checkPatterns(c, b.matchers.only, r.Quantizes())...)
	for i, matcher := range b.matchers.rules {
		errs = append(errs, checkPatterns(c, matcher, b.ruleTargets[i] != nil)...)
	}
	for _, m := range c.Modules {
		if r.Quantizes() && strings.ContainsAny(m.Name, family.AnyIndex+"\x00") {
			return m.Codes.Errorf("a quantization_config cannot name a module that contains * or NUL")
		}
	}
	for _, stack := range c.UnknownStacks {
		if r.Quantizes() && !r.CopiesUnselected() && !b.keepsTensor(stack) {
			names := getTensorNames(stack)
			errs = append(errs, stack.Errorf("qfs does not know how model_type %q stacks its experts; --keep %q leaves them unquantized",
				c.Architecture.Type, "*."+getLeafName(cmp.Or(names[2], names[0]))))
		}
	}
	return errors.Join(errs...)
}

// maxPatternErrors bounds the time spent on suggestions, each of which reads every name.
const maxPatternErrors = 10

// checkPatterns returns an error for each pattern that matches nothing or, if the
// patterns select modules to quantize, no 2-D weight.
func checkPatterns(c *checkpoint.Checkpoint, matcher *recipe.Matcher, quantizes bool) (errs []error) {
	withoutModule := matcher.ListUnmatched(iterateNames(c.Modules, getModuleNames))
	if len(withoutModule) == 0 {
		return nil
	}
	withoutTensor := withoutModule.Compile().ListUnmatched(iterateNames(c.Tensors, getTensorNames))
	for _, pattern := range withoutModule {
		switch {
		case len(errs) == maxPatternErrors:
			return errs
		case len(withoutTensor) > 0 && withoutTensor[0] == pattern:
			withoutTensor = withoutTensor[1:]
			errs = append(errs, fmt.Errorf("%s: %q matches no module; %s", pattern.Origin, pattern.Text, suggestPattern(c, pattern)))
		case quantizes:
			errs = append(errs, fmt.Errorf("%s: %q matches no 2-D weight, and only those can be quantized", pattern.Origin, pattern.Text))
		}
	}
	return errs
}

// findTiedEmbedding returns the embedding of a checkpoint that stores no head, or nil.
func findTiedEmbedding(c *checkpoint.Checkpoint) (embedding *checkpoint.Module) {
	for _, m := range c.Modules {
		switch getLeafName(m.Name) {
		case "lm_head":
			return nil
		case "embed_tokens":
			embedding = cmp.Or(embedding, m)
		}
	}
	return embedding
}

func suggestPattern(c *checkpoint.Checkpoint, pattern *recipe.Pattern) string {
	if embedding := findTiedEmbedding(c); embedding != nil && strings.Contains(pattern.Text, "lm_head") {
		return fmt.Sprintf("the head is tied to the embedding; did you mean %q?", embedding.Name)
	}
	var names []string
	for _, m := range c.Modules {
		if names = append(names, m.Name); m.Experts != "" {
			names = append(names, m.Experts)
		}
	}
	if correction := pattern.SuggestCorrection(names); correction != "" {
		return fmt.Sprintf("did you mean %q?", correction)
	}
	return "qfs plan lists the modules"
}

// checkDecisions returns an error if a decision cannot be executed, or if a
// quantizing recipe quantizes nothing.
func (b *builder) checkDecisions() error {
	var errs []error
	for i, m := range b.checkpoint.Modules {
		switch decision := &b.decisions[i]; {
		case decision.Action == ActionCopy:
		case m.Err != nil:
			errs = append(errs, m.Err)
		case decision.Target != nil && b.isTiedHead(m) && !b.recipe.SuppliesConfig():
			errs = append(errs, m.Codes.Errorf("loaders replace this head with the embedding, because tie_word_embeddings is true; leave it unquantized"))
		case m.ColumnCount > format.MaxRowLength:
			errs = append(errs, m.Codes.Errorf("rows of %d weights exceed the limit of %d", m.ColumnCount, format.MaxRowLength))
		case m.Stack != nil && m.Stack.Layout.Quantized == family.MXFP4Blocks && !StaysStacked(m.Stack, decision.OutputTarget()):
			return fmt.Errorf("this family's experts, such as %s, load only as mxfp4; --keep '*.experts' converts them to BF16", m.Stack.Name)
		case m.Stack != nil && m.Stack.Layout.Quantized == family.Unconverted && decision.Target != nil:
			return m.Codes.Errorf("no loader reads the experts of model_type %q quantized; --keep '*.experts' leaves them unquantized", b.checkpoint.Architecture.Type)
		}
	}
	errs = append(errs, b.checkStacks())
	if b.recipe.Quantizes() && !b.hasTargets() {
		errs = append(errs, fmt.Errorf("the view would contain no quantized tensor: %s", b.findMainReason()))
	}
	return errors.Join(errs...)
}

func (b *builder) hasTargets() bool {
	return slices.ContainsFunc(b.decisions, func(d Decision) bool { return d.Target != nil })
}

func (b *builder) isTiedHead(m *checkpoint.Module) bool {
	return b.structure.hasTiedHead && (m.Name == "lm_head" || slices.Contains(b.checkpoint.Architecture.TiedNames, m.Name))
}

// checkStacks rejects different decisions for the experts of one tensor.
func (b *builder) checkStacks() error {
	for _, stack := range b.checkpoint.Stacks {
		first := stack.Modules[0]
		for _, m := range stack.Modules[1:] {
			if a, other := b.GetDecision(first), b.GetDecision(m); a.Action != other.Action || *a.OutputTarget() != *other.OutputTarget() {
				return stack.Codes.Errorf("%s and %s are stored in this one tensor, so they must have the same scheme; --keep %q leaves all of it unquantized",
					first.Name, m.Name, stack.Experts)
			}
		}
	}
	return nil
}

// checkRecognized rejects a model type outside the table unless the role of every
// module is known or the user has decided about it.
func (b *builder) checkRecognized() error {
	c, r := b.checkpoint, b.recipe
	if b.structure.isVerified || !r.Quantizes() {
		return nil
	}
	b.addNote("model type %q is unverified: qfs inferred its layers from their names, so check the model's output", c.Architecture.Type)
	if b.reference != nil || r.CopiesUnselected() || b.structure.isQuantized {
		return nil
	}
	var names []string
	for i, m := range c.Modules {
		if m.Role == family.Unknown && b.decisions[i].pattern == nil {
			names = append(names, m.Name)
		}
	}
	if names == nil {
		return nil
	}
	var patterns, globs []string
	for _, group := range namerange.GroupNames(names) {
		patterns, globs = append(patterns, group.Pattern), append(globs, termsafe.QuoteForShell(indexPattern.ReplaceAllString(group.Pattern, "${1}*")))
	}
	globs = slices.Compact(globs)
	advice := "to leave them unquantized, add: --keep " + strings.Join(globs, " --keep ") + "\nto convert only modules that you name, add --only GLOB for each"
	if !b.hasTargets() {
		advice = "nothing else would be converted, so add those of these flags that name linear layers: --only " + strings.Join(globs, " --only ")
	}
	return fmt.Errorf("qfs does not know model_type %q, and does not recognize these modules: %s\n%s\nto follow a published quantization, use --like CHECKPOINT",
		c.Architecture.Type, strings.Join(patterns, ", "), advice)
}

// indexPattern matches a range of indexes, such as ".{0-27}".
var indexPattern = regexp.MustCompile(`(^|\.)\{[^}]*\}`)

// findMainReason returns the reason that leaves the most projection weights unquantized.
func (b *builder) findMainReason() string {
	weightCounts := map[string]int64{}
	mainReason := "the checkpoint has no 2-D weight"
	for i, m := range b.checkpoint.Modules {
		if reason := b.decisions[i].Reason; m.Role.IsProjection() || m.IsQuantized() || len(weightCounts) == 0 {
			if weightCounts[reason] += m.WeightCount(); weightCounts[reason] > weightCounts[mainReason] {
				mainReason = reason
			}
		}
	}
	return mainReason
}

func getLeafName(name string) string {
	_, leaf := family.SplitName(name)
	return leaf
}
