// Package modelcard updates a Hugging Face model card, so that it describes a converted model.
package modelcard

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"qfs/internal/lazyregexp"
)

// MaxBytes is the size of the largest card that is updated.
const MaxBytes = 4 << 20

// Conversion is what a card says about a view. No field may contain a local path.
type Conversion struct {
	// Repository and Commit identify the source. Both are empty for a local one.
	Repository, Commit string
	// Relation is the Hub's base_model_relation, or "" to leave the metadata unchanged.
	Relation string
	// Summary is one sentence, and Command is the shell code that repeats the conversion.
	Summary, Command string
}

var getMetadataPattern = lazyregexp.New(`(?ms)\A\s*---[ \t]*\r?\n(.*?)^---[ \t]*\r?$\n?`)

// Update returns card with its metadata set, and a section about the conversion before
// its text. The section of an earlier conversion stays, since it describes the source.
func Update(card []byte, conversion Conversion) ([]byte, error) {
	if !utf8.Valid(card) {
		return nil, errors.New("it is not UTF-8")
	}
	metadata, body := "", strings.TrimPrefix(string(card), "\ufeff")
	if match := getMetadataPattern().FindStringSubmatch(body); match != nil {
		metadata, body = match[1], body[len(match[0]):]
	}
	if conversion.Relation != "" {
		var err error
		if metadata, err = updateMetadata(metadata, conversion); err != nil {
			return nil, fmt.Errorf("its metadata is invalid: %w", err)
		}
	}
	var updated bytes.Buffer
	if metadata != "" {
		fmt.Fprintf(&updated, "---\n%s---\n\n", metadata)
	}
	fmt.Fprintf(&updated, "%s\n\n%s", conversion.renderSection(), strings.TrimLeft(body, "\r\n"))
	return updated.Bytes(), nil
}

func (c Conversion) renderSection() string {
	origin := "a local checkpoint"
	if c.Repository != "" {
		origin = fmt.Sprintf("[%s](https://huggingface.co/%[1]s/tree/%s)", c.Repository, c.Commit)
	}
	section := fmt.Sprintf("## About this conversion\n\nqfs converted this model from %s. %s\n\n```sh\n%s\n```\n\n", origin, c.Summary, c.Command)
	if c.Repository == "" && c.Relation != "" {
		section += "Before publishing it, set `base_model` in this card's metadata to the original's repository. "
	}
	return section + "The rest of this card describes the original."
}

func updateMetadata(text string, conversion Conversion) (string, error) {
	var document yaml.Node
	if err := yaml.Unmarshal([]byte(text), &document); err != nil {
		return "", err
	}
	if len(document.Content) == 0 {
		document = yaml.Node{Kind: yaml.DocumentNode, Content: []*yaml.Node{{Kind: yaml.MappingNode}}}
	}
	mapping := document.Content[0]
	if mapping.Kind != yaml.MappingNode {
		return "", errors.New("expected a mapping")
	}
	// The card's base_model is the original's parent, of which this is no direct conversion.
	if index := findKey(mapping, "base_model"); index >= 0 && findKey(mapping, "original_base_model") < 0 {
		mapping.Content[index].Value = "original_base_model"
	}
	setKey(mapping, "base_model", conversion.Repository)
	setKey(mapping, "base_model_relation", conversion.Relation)
	replaceFoldedStyle(mapping)
	var updated strings.Builder
	encoder := yaml.NewEncoder(&updated)
	encoder.SetIndent(2)
	err := errors.Join(encoder.Encode(&document), encoder.Close())
	return updated.String(), err
}

// replaceFoldedStyle avoids the encoder's folded scalars, which add a line break before an
// indented line and so change a text such as a license.
func replaceFoldedStyle(node *yaml.Node) {
	if node.Style&yaml.FoldedStyle != 0 {
		node.Style ^= yaml.FoldedStyle | yaml.LiteralStyle
	}
	for _, child := range node.Content {
		replaceFoldedStyle(child)
	}
}

// findKey returns the index of key in mapping.Content, or -1.
func findKey(mapping *yaml.Node, key string) int {
	for index := 0; index < len(mapping.Content); index += 2 {
		if mapping.Content[index].Value == key {
			return index
		}
	}
	return -1
}

// setKey removes key if value is empty.
func setKey(mapping *yaml.Node, key, value string) {
	if index := findKey(mapping, key); index >= 0 {
		mapping.Content = slices.Delete(mapping.Content, index, index+2)
	}
	if value != "" {
		keyNode, valueNode := new(yaml.Node), new(yaml.Node)
		keyNode.SetString(key)
		valueNode.SetString(value)
		mapping.Content = append(mapping.Content, keyNode, valueNode)
	}
}
