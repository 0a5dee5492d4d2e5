// Package layout maps a plan to files: output tensors to shards, and shards to
// byte extents. It computes every size from headers, and reads no weight.
package layout

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"

	"qfs/internal/checkpoint"
	"qfs/internal/filenames"
	"qfs/source"
	"qfs/tensorcodec"
	"qfs/views/internal/compat"
	"qfs/views/internal/plan"
	"qfs/views/internal/tile"
)

// Layout is the files of a view.
type Layout struct {
	// Files are sorted by name.
	Files []File
	// RewrittenShardCount counts the shards that differ from the source's.
	ShardCount, RewrittenShardCount int
	// Provenance is the content of qfs.json.
	Provenance []byte
	// GetDigest hashes the generated documents, and each output tensor with its action and
	// target. It does so on the first call, since plan and diff need no digest.
	GetDigest func() []byte
	// SourceFiles are the files of the source that the view uses, and ExcludedFiles
	// names its other files and directories. Both are sorted by name.
	SourceFiles   []*checkpoint.File
	ExcludedFiles []string
	// Notes are what a user should know about the generated config.
	Notes []string
	// Loaders says which loaders accept the view.
	Loaders []compat.Status

	plan      *plan.Plan
	converter *tile.Converter
}

// File is one file of a view.
type File struct {
	Name string
	Size int64
	// Origin is the source file with the same bytes, or nil.
	Origin source.File
	// SourceFile is the checkpoint's file for Origin.
	SourceFile *checkpoint.File
	// GetContent builds the content on its first call.
	GetContent func() io.ReaderAt
}

// Build lays out the files of a plan, whose tensors converter produces on demand.
func Build(p *plan.Plan, converter *tile.Converter) (*Layout, error) {
	l := &Layout{plan: p, converter: converter, Provenance: renderProvenance(p)}
	documents, err := l.addConfigs()
	if err != nil {
		return nil, err
	}
	documents[filenames.Provenance] = l.Provenance
	l.addTextFile(filenames.Provenance, l.Provenance)
	selection, err := p.Checkpoint().SelectFiles(p.Recipe().Include, p.Recipe().Exclude)
	if err != nil {
		return nil, err
	}
	l.SourceFiles, l.ExcludedFiles = selection.Files, selection.Excluded
	for _, file := range selection.SideFiles {
		l.addUnchangedFile(file)
	}
	digest := newDigestBuilder(p, documents)
	if err := l.addShards(); err != nil {
		return nil, err
	}
	l.GetDigest = sync.OnceValue(digest.hashShards)
	slices.SortFunc(l.Files, func(a, b File) int { return strings.Compare(a.Name, b.Name) })
	return l, nil
}

func (l *Layout) addFile(name string, size int64, origin source.File, buildContent func() io.ReaderAt) {
	l.Files = append(l.Files, File{Name: name, Size: size, Origin: origin, GetContent: sync.OnceValue(buildContent)})
}

func (l *Layout) addTextFile(name string, text []byte) {
	l.addFile(name, int64(len(text)), nil, func() io.ReaderAt { return bytes.NewReader(text) })
}

func (l *Layout) addUnchangedFile(file *checkpoint.File) {
	l.addFile(file.Name, file.Size, file.Source, func() io.ReaderAt { return file })
	l.Files[len(l.Files)-1].SourceFile = file
}

// addShards keeps only the size of each shard and of the index, because most views
// of a mount are never opened.
func (l *Layout) addShards() error {
	c := l.plan.Checkpoint()
	builder := shardBuilder{plan: l.plan}
	indexSizers := make([]indexSizer, len(c.Indexes))
	for _, shard := range c.Shards {
		isUnchanged := builder.listTensors(shard)
		for i, index := range c.Indexes {
			if index.Covers(shard.Name) {
				indexSizers[i].addShard(shard.Name, builder.tensors)
			}
		}
		switch {
		case isUnchanged:
			l.addUnchangedFile(shard.File)
		case len(builder.tensors) == 0:
			continue
		default:
			size := builder.renderHeader(shard)
			if len(builder.header) > tensorcodec.MaxHeaderBytes {
				return fmt.Errorf("%s: the converted header would exceed the limit of %d bytes", shard.Name, tensorcodec.MaxHeaderBytes)
			}
			l.addFile(shard.Name, size, nil, func() io.ReaderAt { return l.buildExtents(shard) })
			l.RewrittenShardCount++
		}
		l.ShardCount++
	}
	for i, index := range c.Indexes {
		l.addFile(index.Name, indexSizers[i].getSize(index.Metadata), nil, func() io.ReaderAt {
			tensors := slices.DeleteFunc(l.ListTensors(), func(t ShardTensor) bool { return !index.Covers(t.Shard) })
			return bytes.NewReader(renderIndex(index.Metadata, tensors))
		})
	}
	return nil
}

// ShardTensor is a tensor's header with the name of its shard.
type ShardTensor struct {
	tensorcodec.Tensor
	Shard string
}

// ListTensors returns all tensors of the view, sorted by name.
func (l *Layout) ListTensors() (tensors []ShardTensor) {
	builder := shardBuilder{plan: l.plan}
	for _, shard := range l.plan.Checkpoint().Shards {
		builder.listTensors(shard)
		for i := range builder.tensors {
			tensors = append(tensors, ShardTensor{builder.tensors[i].Tensor, shard.Name})
		}
	}
	slices.SortFunc(tensors, func(a, b ShardTensor) int { return strings.Compare(a.Name, b.Name) })
	return tensors
}
