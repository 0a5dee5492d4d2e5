package layout

import (
	"bytes"
	"fmt"
	"hash"
	"io"
	"slices"
	"strings"

	"qfs/gguf"
	"qfs/internal/checkpoint"
	"qfs/internal/format"
	"qfs/internal/jsonedit"
	"qfs/views/internal/plan"
	"qfs/views/internal/tile"
)

// GGUFMetadata is the part of a header that all GGUF views of a source share.
type GGUFMetadata struct {
	Entries []gguf.KeyValue
	// SideFiles are the files, other than configs, from which Entries were read.
	SideFiles []*checkpoint.File
}

// ggufContainer stores a whole model, with its config and tokenizer, in one file or in split files.
type ggufContainer struct {
	*Layout
	plan     *plan.GGUFPlan
	metadata *GGUFMetadata
	splits   []*ggufSplit
}

// ggufSplit is one file.
type ggufSplit struct {
	name    string
	header  []byte
	tensors []plan.GGUFTensor
}

// BuildGGUF lays out the files of a plan, whose tensors converter produces on demand.
func BuildGGUF(p *plan.GGUFPlan, metadata *GGUFMetadata, converter *tile.Converter) (*Layout, error) {
	l := &Layout{converter: converter, Provenance: renderProvenance(p.Checkpoint, p.Recipe(), nil, &p.Importance)}
	return l.build(&ggufContainer{Layout: l, plan: p, metadata: metadata})
}

func (g *ggufContainer) addFiles() (documents map[string][]byte, err error) {
	if err := g.buildSplits(); err != nil {
		return nil, err
	}
	documents = map[string][]byte{}
	for _, split := range g.splits {
		size := int64(len(split.header))
		for i := range split.tensors {
			size += getPaddedSize(&split.tensors[i])
		}
		documents[split.name] = split.header
		g.addFile(split.name, size, nil, func() io.ReaderAt { return g.buildExtents(split) })
		if limit := g.plan.Recipe().SplitSize; limit > 0 && size > limit && g.Notes == nil {
			g.Notes = []string{fmt.Sprintf("%s exceeds the split size, because no tensor or header can be divided", split.name)}
		}
	}
	g.EntryPoint, g.ShardCount, g.RewrittenShardCount = g.splits[0].name, len(g.splits), len(g.splits)
	g.SourceFiles = slices.Concat(g.plan.Checkpoint.Files(), g.metadata.SideFiles)
	slices.SortFunc(g.SourceFiles, func(a, b *checkpoint.File) int { return strings.Compare(a.Name, b.Name) })
	g.ExcludedFiles, err = g.listExcludedFiles()
	return documents, err
}

// listExcludedFiles adds the unused side files, such as the license, to those that other views exclude.
func (g *ggufContainer) listExcludedFiles() ([]string, error) {
	selection, err := g.plan.Checkpoint.SelectFiles(nil, nil)
	if err != nil {
		return nil, err
	}
	names := slices.Clone(selection.Excluded)
	for _, file := range selection.SideFiles {
		names = append(names, file.Name)
	}
	slices.Sort(names)
	return slices.DeleteFunc(names, func(name string) bool {
		return slices.ContainsFunc(g.SourceFiles, func(file *checkpoint.File) bool { return file.Name == name })
	}), nil
}

// getPaddedSize returns the distance to the next tensor. llama.cpp also pads the last one.
func getPaddedSize(tensor *plan.GGUFTensor) int64 { return gguf.AlignSize(tensor.Size()) }

var zeroPadding = bytes.NewReader(make([]byte, gguf.Alignment))

func (g *ggufContainer) buildExtents(split *ggufSplit) extentList {
	extents := extentList{}.add(int64(len(split.header)), bytes.NewReader(split.header))
	for i := range split.tensors {
		tensor := &split.tensors[i]
		target := format.FindGGMLTarget(tensor.Type.String())
		for _, part := range tensor.Parts {
			rowCount, columnCount := part.Matrix.Shape()
			size := int64(rowCount) * int64(tensor.Type.Bytes(columnCount))
			if file, offset := checkpoint.FindStoredValues(part.Matrix, tensor.Type); file != nil {
				extents = extents.add(size, sourceRange{file, offset})
			} else {
				extents = extents.add(size, g.converter.NewReader(tile.NewConversion(part.Matrix, target), format.PartCodes))
			}
		}
		extents = extents.add(getPaddedSize(tensor)-tensor.Size(), zeroPadding)
	}
	return extents
}

// hashTensors adds what the headers do not record: each tensor's encoder and sources.
func (g *ggufContainer) hashTensors(digest hash.Hash) {
	var line []byte
	for i := range g.plan.Tensors {
		tensor := &g.plan.Tensors[i]
		line = fmt.Appendf(line[:0], "%#v", format.FindGGMLTarget(tensor.Type.String()).Encoder)
		for _, part := range tensor.Parts {
			line = jsonedit.AppendString(line, part.SourceName())
		}
		digest.Write(line)
	}
}

func (g *ggufContainer) listTensors() (tensors []TensorInfo) {
	for _, split := range g.splits {
		offset := int64(len(split.header))
		for i := range split.tensors {
			tensor := &split.tensors[i]
			info := TensorInfo{Name: tensor.Name, Type: tensor.Type.String(), Size: tensor.Size(), Shard: split.name, Offset: offset}
			for _, length := range slices.Backward(tensor.Dimensions) {
				info.Shape = append(info.Shape, int64(length))
			}
			tensors, offset = append(tensors, info), offset+getPaddedSize(tensor)
		}
	}
	return tensors
}
