package recipe

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"qfs/internal/jsonedit"
)

// maxNodeCount bounds the expansion of YAML aliases.
const maxNodeCount = 200_000

// parser walks a YAML tree. It keeps its first error, so callers need not check each step.
type parser struct {
	path      string
	nodeCount int
	err       error
}

type fieldParsers map[string]func(*yaml.Node)

func (p *parser) formatOrigin(node *yaml.Node) string {
	return fmt.Sprintf("%s: line %d", p.path, node.Line)
}

func (p *parser) recordError(node *yaml.Node, err error) {
	if err != nil && p.err == nil {
		p.err = fmt.Errorf("%s: %w", p.formatOrigin(node), err)
	}
}

// visitNode resolves an alias, and reports whether parsing should continue.
func (p *parser) visitNode(node *yaml.Node) (*yaml.Node, bool) {
	if p.nodeCount++; p.nodeCount > maxNodeCount {
		p.recordError(node, fmt.Errorf("the recipe expands beyond the limit of %d values", maxNodeCount))
	}
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	return node, p.err == nil
}

func (p *parser) forEachPair(node *yaml.Node, visit func(key string, keyNode, value *yaml.Node)) {
	node, ok := p.visitNode(node)
	if ok && node.Kind != yaml.MappingNode {
		p.recordError(node, errors.New("expected key: value pairs"))
	}
	seenKeys := map[string]bool{}
	for index := 0; p.err == nil && index < len(node.Content); index += 2 {
		key := p.parseString(node.Content[index])
		if seenKeys[key] {
			p.recordError(node.Content[index], fmt.Errorf("duplicate key %q", key))
		}
		seenKeys[key] = true
		visit(key, node.Content[index], node.Content[index+1])
	}
}

func (p *parser) parseFields(node *yaml.Node, parsers fieldParsers) {
	p.forEachPair(node, func(key string, keyNode, value *yaml.Node) {
		if parseField, ok := parsers[key]; ok {
			parseField(value)
		} else {
			p.recordError(keyNode, checkChoice("key", key, slices.Sorted(maps.Keys(parsers))))
		}
	})
}

// forEachItem treats a node that is not a sequence as a sequence of one item.
func (p *parser) forEachItem(node *yaml.Node, visit func(*yaml.Node)) {
	node, _ = p.visitNode(node)
	items := []*yaml.Node{node}
	if node.Kind == yaml.SequenceNode {
		items = node.Content
	}
	for _, item := range items {
		if p.err == nil {
			visit(item)
		}
	}
}

func parseScalar[T any](p *parser, node *yaml.Node, expected string) *T {
	value := new(T)
	if node, ok := p.visitNode(node); ok && (node.Kind != yaml.ScalarNode || node.Tag == "!!null" || node.Decode(value) != nil) {
		p.recordError(node, fmt.Errorf("expected %s", expected))
	}
	return value
}

func (p *parser) parseString(node *yaml.Node) string {
	return *parseScalar[string](p, node, "a string")
}

func (p *parser) parseBool(node *yaml.Node) *bool { return parseScalar[bool](p, node, "true or false") }

func parseChoice[Value ~string](p *parser, node *yaml.Node, kind string, choices []Value) Value {
	value := Value(p.parseString(node))
	p.recordError(node, checkChoice(kind, value, choices))
	return value
}

func (p *parser) parseObject(node *yaml.Node, depth int) jsonedit.Object {
	members := jsonedit.Object{}
	p.forEachPair(node, func(key string, _, value *yaml.Node) { members[key] = p.parseValue(value, depth+1) })
	return members
}

// parseValue converts YAML to JSON. A number keeps its spelling.
func (p *parser) parseValue(node *yaml.Node, depth int) any {
	node, ok := p.visitNode(node)
	switch {
	case !ok, node.Tag == "!!null":
		return nil
	case depth > jsonedit.MaxNesting/2:
		p.recordError(node, fmt.Errorf("nested deeper than the limit of %d", jsonedit.MaxNesting/2))
		return nil
	case node.Kind == yaml.MappingNode:
		return p.parseObject(node, depth)
	case node.Kind == yaml.SequenceNode:
		items := []any{}
		p.forEachItem(node, func(n *yaml.Node) { items = append(items, p.parseValue(n, depth+1)) })
		return items
	case node.Tag == "!!bool":
		return *p.parseBool(node)
	case node.Tag != "!!int" && node.Tag != "!!float":
		return node.Value
	case strings.Trim(node.Value, "0123456789+-.eE") != "" || !json.Valid([]byte(node.Value)):
		p.recordError(node, fmt.Errorf("%s is not a valid JSON number", node.Value))
		return nil
	}
	return json.Number(node.Value)
}
