package recipe

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"qfs/internal/filenames"
	"qfs/internal/format"
	"qfs/internal/ggufmix"
	"qfs/internal/termsafe"
)

const (
	maxRecipeBytes = 1 << 20
	// ReservedName cannot name a view, because a mount uses it for the source's tensor table.
	ReservedName = "source"
)

// isValidName limits the length, so that the name of the view's table is a valid file name.
func isValidName(name string) bool {
	return name != "" && len(name) <= 200 && name[0] != '.' && !strings.Contains(name, "/") &&
		termsafe.Escape(name) == name && name != ReservedName
}

// Parse parses a recipe. path gives the view's default name, the base directory
// of a relative reference, and the file name in errors.
func Parse(path string, text []byte) (*Recipe, error) {
	if len(text) > maxRecipeBytes {
		return nil, fmt.Errorf("%s: larger than the limit of 1 MiB for a recipe", path)
	}
	var document, nextDocument yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	switch err := decoder.Decode(&document); {
	case errors.Is(err, io.EOF):
		return nil, fmt.Errorf("%s: the recipe is empty", path)
	case err != nil && bytes.Contains(text, []byte(" *")):
		return nil, fmt.Errorf("%s: %w (a pattern that starts with * needs quotes)", path, err)
	case err != nil:
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if err := decoder.Decode(&nextDocument); !errors.Is(err, io.EOF) && (err != nil || nextDocument.Content[0].Tag != "!!null") {
		return nil, fmt.Errorf("%s: contains more than one YAML document; put each recipe in its own file", path)
	}
	p := &parser{path: path}
	recipe := p.parseRecipe(document.Content[0])
	if p.err != nil {
		return nil, p.err
	}
	return recipe, nil
}

func (p *parser) parseRecipe(root *yaml.Node) *Recipe {
	r := &Recipe{Name: strings.TrimSuffix(filepath.Base(p.path), filepath.Ext(p.path))}
	base := &Recipe{}
	// Rules depend on the file format and options on the rules, whatever the order of the keys.
	var ruleNodes []*yaml.Node
	var deferredOptions []func()
	deferOption := func(node *yaml.Node, a Adjustments) {
		deferredOptions = append(deferredOptions, func() { p.recordError(node, a.Apply(r)) })
	}
	p.parseFields(root, fieldParsers{
		"name":        func(n *yaml.Node) { r.Name = p.parseString(n) },
		"description": func(n *yaml.Node) { r.Description = p.parseString(n) },
		"base": func(n *yaml.Node) {
			if name := p.parseString(n); !slices.Contains(ListBuiltins(), name) {
				p.recordError(n, newUnknownViewError("base", name))
			} else if p.err == nil {
				base, p.err = Load(name)
			}
		},
		"like": func(n *yaml.Node) {
			var err error
			r.reference, err = resolveReference(p.parseString(n), p.path)
			p.recordError(n, err)
		},
		"imatrix": func(n *yaml.Node) {
			var err error
			r.imatrix, err = parseImatrix(p.parseString(n), p.path)
			p.recordError(n, err)
		},
		"rules":      func(n *yaml.Node) { p.forEachItem(n, func(n *yaml.Node) { ruleNodes = append(ruleNodes, n) }) },
		"lora":       func(n *yaml.Node) { r.adapters = p.parseAdapters(n) },
		"keep":       func(n *yaml.Node) { r.Keep = p.parsePatterns(n) },
		"only":       func(n *yaml.Node) { r.Only = p.parsePatterns(n) },
		"include":    func(n *yaml.Node) { r.Include = p.parseGlobs(n) },
		"exclude":    func(n *yaml.Node) { r.Exclude = p.parseGlobs(n) },
		"cast":       func(n *yaml.Node) { r.Cast = parseChoice(p, n, "cast", []CastKind{CastModel, CastFP8}) },
		"block":      func(n *yaml.Node) { deferOption(n, Adjustments{Block: p.parseString(n)}) },
		"scale":      func(n *yaml.Node) { deferOption(n, Adjustments{Scale: p.parseString(n)}) },
		"search":     func(n *yaml.Node) { deferOption(n, Adjustments{Search: p.parseBool(n)}) },
		"symmetric":  func(n *yaml.Node) { deferOption(n, Adjustments{Symmetric: p.parseBool(n)}) },
		"tp":         func(n *yaml.Node) { deferOption(n, Adjustments{TP: *parseScalar[int](p, n, "an integer")}) },
		"gguf":       func(n *yaml.Node) { r.GGUF = parseChoice(p, n, "GGUF mix", ggufmix.ListNames()) },
		"max_size":   func(n *yaml.Node) { deferOption(n, Adjustments{MaxSize: p.parseString(n)}) },
		"split_size": func(n *yaml.Node) { deferOption(n, Adjustments{SplitSize: p.parseString(n)}) },
		"config":     func(n *yaml.Node) { r.Config = p.parseObject(n, 1) },
	})
	if r.IsGGUF() && base.Name != "" {
		p.recordError(root, errors.New("gguf and base are mutually exclusive; give only one"))
	}
	if r.GGUF = cmp.Or(r.GGUF, base.GGUF); r.IsGGUF() {
		p.rejectSafetensorsKeys(root, r.Name)
	}
	for _, node := range ruleNodes {
		r.Rules = append(r.Rules, p.parseRule(node, r))
	}
	if p.err != nil {
		return nil
	}
	r.Rules = append(r.Rules, base.Rules...)
	if r.Cast == "" {
		r.Cast = base.Cast
	}
	for _, applyOption := range deferredOptions {
		applyOption()
	}
	switch {
	case !isValidName(r.Name):
		p.recordError(root, fmt.Errorf("%q is not a valid directory name for a view; set another name", r.Name))
	case r.reference != "" && base.Name != "":
		p.recordError(root, errors.New("like and base are mutually exclusive; give only one"))
	case r.reference == "" && r.Cast == "" && len(r.Rules) == 0 && !r.IsGGUF():
		p.recordError(root, errors.New("a recipe needs a base, rules or like"))
	case r.Cast == CastFP8 && r.Quantizes():
		p.recordError(root, errors.New("a recipe with cast: fp8 cannot also quantize"))
	}
	return r
}

func (p *parser) parseRule(node *yaml.Node, r *Recipe) (rule Rule) {
	roles := append([]Role{roleProjections}, slices.Sorted(maps.Keys(familyRoles))...)
	p.parseFields(node, fieldParsers{
		"match":     func(n *yaml.Node) { rule.Match = p.parsePatterns(n) },
		"role":      func(n *yaml.Node) { rule.Role = parseChoice(p, n, "role", roles) },
		"scheme":    func(n *yaml.Node) { rule.Scheme = parseChoice(p, n, "scheme", r.listSchemeNames()) },
		"block":     func(n *yaml.Node) { rule.Block = normalizeBlock(p.parseString(n)) },
		"scale":     func(n *yaml.Node) { rule.Scale = parseChoice(p, n, "scale", format.AllScaleOptions) },
		"search":    func(n *yaml.Node) { rule.Search = p.parseBool(n) },
		"symmetric": func(n *yaml.Node) { rule.Symmetric = p.parseBool(n) },
	})
	if rule.Scheme == "" || rule.Role == "" && rule.Match == nil {
		p.recordError(node, errors.New("a rule needs a scheme, and a match or a role"))
	}
	_, err := rule.ResolveTarget()
	p.recordError(node, err)
	return rule
}

func (p *parser) rejectSafetensorsKeys(root *yaml.Node, viewName string) {
	p.forEachPair(root, func(key string, keyNode, _ *yaml.Node) {
		if slices.Contains(safetensorsKeys, key) {
			p.recordError(keyNode, newSafetensorsOptionError(key, viewName))
		}
	})
}

func (p *parser) parsePatterns(node *yaml.Node) (patterns Patterns) {
	p.forEachItem(node, func(n *yaml.Node) {
		if text := p.parseString(n); p.err == nil {
			patterns, p.err = appendPatterns(patterns, []string{text}, p.formatOrigin(n))
		}
	})
	if patterns == nil {
		p.recordError(node, errors.New("expected at least one pattern"))
	}
	return patterns
}

func (p *parser) parseGlobs(node *yaml.Node) (globs []filenames.Glob) {
	p.forEachItem(node, func(n *yaml.Node) {
		glob, err := filenames.ParseGlob(p.parseString(n))
		p.recordError(n, err)
		globs = append(globs, glob)
	})
	return globs
}
