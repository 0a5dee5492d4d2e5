package ggufmodel

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"slices"

	"github.com/tidwall/gjson"

	"qfs/gguf"
	"qfs/internal/checkpoint"
	"qfs/internal/ggufvocab"
	"qfs/internal/jsonedit"
)

const (
	generationConfig = "generation_config.json"
	maxSideFileBytes = 256 << 20
)

// ReadMetadata returns every key but those of the file type and of split files, and
// the side files that it read. Unlike [Describe], it parses the tokenizer.
func (m *Model) ReadMetadata() ([]gguf.KeyValue, []*checkpoint.File, error) {
	reader := &sideFileReader{source: m.source}
	sampling, err := readSampling(reader)
	if err != nil {
		return nil, nil, err
	}
	metadata := append([]gguf.KeyValue{{Key: "general.architecture", Value: m.Architecture}, {Key: "general.type", Value: "model"}}, sampling...)
	for _, p := range m.parameters {
		metadata = append(metadata, gguf.KeyValue{Key: m.Architecture + "." + p.key, Value: p.value})
	}
	selection, err := m.source.SelectFiles(nil, nil)
	if err != nil {
		return nil, nil, err
	}
	vocabulary := ggufvocab.Source{ReadFile: reader.readFile, Config: m.rootConfig, ModelType: m.modelType, TokenCount: m.vocabularySize}
	for _, file := range selection.SideFiles {
		vocabulary.FileNames = append(vocabulary.FileNames, file.Name)
	}
	tokenizer, err := ggufvocab.ReadMetadata(vocabulary)
	if err != nil {
		return nil, nil, err
	}
	return append(metadata, tokenizer...), reader.files, nil
}

// sideFileReader records the files that it reads.
type sideFileReader struct {
	source *checkpoint.Checkpoint
	files  []*checkpoint.File
}

func (r *sideFileReader) readFile(name string) ([]byte, error) {
	file, content, err := r.source.ReadSideFile(name, maxSideFileBytes)
	if err == nil && !slices.Contains(r.files, file) {
		r.files = append(r.files, file)
	}
	return content, err
}

// samplingSettings are the settings of transformers' generate that llama.cpp reads from a file.
var samplingSettings = []struct {
	source, target string
	isInteger      bool
}{
	{"top_k", "top_k", true}, {"top_p", "top_p", false}, {"min_p", "min_p", false},
	{"temperature", "temp", false}, {"repetition_penalty", "penalty_repeat", false},
}

func readSampling(reader *sideFileReader) (metadata []gguf.KeyValue, err error) {
	text, err := reader.readFile(generationConfig)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	if text, err = jsonedit.ParseLenient(text); err != nil {
		return nil, fmt.Errorf("%s: %w", generationConfig, err)
	}
	root := gjson.ParseBytes(text)
	for _, setting := range samplingSettings {
		value, key := jsonedit.GetMember(root, setting.source), "general.sampling."+setting.target
		switch {
		case value.Type == gjson.Null:
		case value.Type != gjson.Number || math.Abs(value.Num) > math.MaxInt32:
			return nil, fmt.Errorf("%s: %s is %.80s; expected a 32-bit number", generationConfig, setting.source, value.Raw)
		case setting.isInteger:
			metadata = append(metadata, gguf.KeyValue{Key: key, Value: int32(value.Num)})
		default:
			metadata = append(metadata, gguf.KeyValue{Key: key, Value: float32(value.Num)})
		}
	}
	return metadata, nil
}
