package ggufvocab

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"qfs/gguf"
	"qfs/internal/lazyregexp"
)

const defaultTemplate = "default"

var invalidNamePattern = lazyregexp.New(`[^A-Za-z0-9]`)

// readChatTemplates prefers .jinja files to tokenizer_config.json, as transformers does.
func (v *vocabulary) readChatTemplates() (metadata []gguf.KeyValue, err error) {
	templates, err := v.readTemplateFiles()
	if err != nil {
		return nil, err
	}
	if len(templates) == 0 {
		declared := v.settings["chat_template"]
		if declared.Str == "" && !declared.IsArray() {
			// A multimodal model may have only its processor's template.
			processor, err := v.readObject("chat_template.json")
			if err != nil {
				return nil, err
			}
			declared = processor["chat_template"]
		}
		for _, entry := range declared.Array() {
			if entry.IsObject() {
				templates[invalidNamePattern().ReplaceAllString(entry.Get("name").Str, "_")] = entry.Get("template").Str
			} else {
				templates[defaultTemplate] = entry.Str
			}
		}
	}
	var otherNames []string
	for _, name := range slices.Sorted(maps.Keys(templates)) {
		key := "tokenizer.chat_template"
		if name != defaultTemplate {
			key, otherNames = key+"."+name, append(otherNames, name)
		}
		metadata = append(metadata, gguf.KeyValue{Key: key, Value: templates[name]})
	}
	if len(otherNames) > 0 {
		metadata = append(metadata, gguf.KeyValue{Key: "tokenizer.chat_templates", Value: otherNames})
	}
	return metadata, nil
}

var templateFilePattern = lazyregexp.New(`^(?:chat_template|additional_chat_templates/([^/]+))\.jinja$`)

// readTemplateFiles returns the text of each .jinja file by the template's name.
func (v *vocabulary) readTemplateFiles() (map[string]string, error) {
	templates := map[string]string{}
	for _, fileName := range v.FileNames {
		match := templateFilePattern().FindStringSubmatch(fileName)
		if match == nil {
			continue
		}
		text, err := v.ReadFile(fileName)
		if err != nil {
			return nil, err
		}
		if !utf8.Valid(text) {
			return nil, fmt.Errorf("%s: invalid UTF-8; save the file in that encoding", fileName)
		}
		name := defaultTemplate
		if match[1] != "" {
			name = invalidNamePattern().ReplaceAllString(match[1], "_")
		}
		// Python reads text files with universal newlines. A byte-order mark would start every prompt.
		templates[name] = strings.ReplaceAll(strings.TrimPrefix(string(text), "\ufeff"), "\r\n", "\n")
	}
	return templates, nil
}
