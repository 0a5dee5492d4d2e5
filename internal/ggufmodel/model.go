// Package ggufmodel describes a checkpoint as llama.cpp expects it: the names, shapes
// and content of its tensors, and its metadata. It reads no weights.
//
// The config determines which tensors must exist, and their shapes. Any other tensor
// is an error, as is a setting that llama.cpp cannot reproduce.
package ggufmodel

import (
	"github.com/tidwall/gjson"

	"qfs/internal/checkpoint"
)

// Model is the GGUF form of a checkpoint, before types are chosen.
type Model struct {
	// Architecture is llama.cpp's name, such as "qwen3moe".
	Architecture string
	// Tensors are in the order of the layers.
	Tensors []*Tensor
	// Notes say what is omitted, and where llama.cpp is known to differ.
	Notes []string
	// BlockCount includes NextNCount layers for multi-token prediction.
	BlockCount, NextNCount int
	// These counts equal the metadata's. ExpertCount is 0 for a dense model.
	HeadCount, KVHeadCount, ExpertCount int

	source         *checkpoint.Checkpoint
	rootConfig     gjson.Result
	modelType      string
	vocabularySize int
	parameters     []parameter
}

// Tensor is one tensor of a GGUF file.
type Tensor struct {
	Name string
	// Dimensions are in GGML's order, which starts with the length of a row.
	Dimensions []int
	// IsF32 means that llama.cpp needs the tensor as F32, whatever the file type.
	IsF32 bool
	// IsMXFP4 means that the parts yield MXFP4 codes, which the file should keep.
	IsMXFP4 bool
	// Parts have the tensor's values, in order. Each has Dimensions[0] columns, except
	// that a part of an F32 tensor may have one column.
	Parts []Part
}

// Part is consecutive values of a Tensor. Several parts may have the same source.
type Part struct {
	// Matrix is the source's own unless its values or their order differ.
	Matrix checkpoint.Matrix
	// Module or Tensor is the source. Both are nil for values computed from the config.
	Module *checkpoint.Module
	Tensor *checkpoint.Tensor
}

// SourceName returns the name of the part's Module or Tensor, or "" if it has neither.
func (p Part) SourceName() string {
	switch {
	case p.Module != nil:
		return p.Module.Name
	case p.Tensor != nil:
		return p.Tensor.Name
	}
	return ""
}

// Describe returns the GGUF form of source, or the reason that it has none. It uses
// only the config and the headers.
func Describe(source *checkpoint.Checkpoint) (*Model, error) {
	b, family, err := newBuilder(source)
	if err != nil {
		return nil, err
	}
	if err := source.CheckDecodable(); err != nil {
		return nil, err
	}
	b.readDimensions()
	if b.err == nil {
		family.describe(b)
		b.checkUnusedTensors()
	}
	if b.err != nil {
		return nil, b.err
	}
	return b.Model, nil
}
