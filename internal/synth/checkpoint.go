// Package synth writes synthetic checkpoints for the demo, tests and benchmarks.
//
// A [Checkpoint] is a config and a list of tensors. Construct one directly, or with
// a function such as [Llama] or [MoE], then call Write. A tensor's values are
// normally distributed and depend only on the seed and its name, not on sharding.
package synth

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"qfs/tensorcodec"
)

// Tensor describes one tensor to generate.
type Tensor struct {
	Name  string
	DType tensorcodec.DType
	Shape []int64
	// Values is the distribution to sample. The zero value selects a default by dtype
	// and name: scales are positive, and U8 and I8 contain FP4 pairs.
	Values NormalDistribution
	// Data, if not nil, is the tensor's exact bytes.
	Data []byte
}

// New describes a tensor with default values.
func New(name string, dtype tensorcodec.DType, shape ...int64) Tensor {
	return Tensor{Name: name, DType: dtype, Shape: shape}
}

func (t Tensor) isScale() bool { return strings.Contains(t.Name, "scale") }

func (t Tensor) getByteSize() int64 {
	bits := int64(t.DType.Bits())
	for _, length := range t.Shape {
		bits *= length
	}
	return bits / 8
}

// Checkpoint describes a checkpoint directory.
type Checkpoint struct {
	// Config becomes config.json, unless it is nil.
	Config  map[string]any
	Tensors []Tensor
	// Shards is the maximum number of files, which are balanced by size. A scale is in
	// the same file as the preceding tensor. A single file has no index.
	Shards int
	Seed   uint64
	// Sparse writes sparse files, whose tensors read as zeros and use no disk space.
	Sparse bool
}

// WithShardCount returns the checkpoint with Shards set.
func (c Checkpoint) WithShardCount(shards int) Checkpoint {
	c.Shards = shards
	return c
}

// Size returns the total size of all tensors in bytes.
func (c Checkpoint) Size() int64 {
	var total int64
	for _, tensor := range c.Tensors {
		total += tensor.getByteSize()
	}
	return total
}

// Write creates directory if needed and writes the checkpoint into it,
// config.json last.
func (c Checkpoint) Write(directory string) error {
	if err := os.MkdirAll(directory, 0o755); err != nil {
		return err
	}
	shards := c.splitIntoShards()
	weightMap := make(map[string]string, len(c.Tensors))
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for i, tensors := range shards {
		name := "model.safetensors"
		if len(shards) > 1 {
			name = fmt.Sprintf("model-%05d-of-%05d.safetensors", i+1, len(shards))
		}
		for _, tensor := range tensors {
			weightMap[tensor.Name] = name
		}
		group.Go(func() error { return c.writeShard(filepath.Join(directory, name), tensors) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	if len(shards) > 1 {
		index := map[string]any{"metadata": map[string]any{"total_size": c.Size()}, "weight_map": weightMap}
		if err := writeJSON(filepath.Join(directory, "model.safetensors.index.json"), index); err != nil {
			return err
		}
	}
	if c.Config == nil {
		return nil
	}
	return writeJSON(filepath.Join(directory, "config.json"), c.Config)
}

func (c Checkpoint) splitIntoShards() [][]Tensor {
	bytesPerShard := c.Size()/int64(max(c.Shards, 1)) + 1
	var shards [][]Tensor
	var offset int64
	current := int64(-1)
	for _, tensor := range c.Tensors {
		if current < 0 || offset/bytesPerShard != current && !tensor.isScale() {
			current = offset / bytesPerShard
			shards = append(shards, nil)
		}
		shards[len(shards)-1] = append(shards[len(shards)-1], tensor)
		offset += tensor.getByteSize()
	}
	return shards
}

func (c Checkpoint) writeShard(path string, tensors []Tensor) (err error) {
	// Use the safetensors library's order, widest dtype first, which separates scales
	// from their weights as in published checkpoints.
	slices.SortFunc(tensors, func(a, b Tensor) int {
		return cmp.Or(b.DType.Bits()-a.DType.Bits(), cmp.Compare(b.DType, a.DType), cmp.Compare(a.Name, b.Name))
	})
	entries := make([]tensorcodec.Tensor, len(tensors))
	var size int64
	for i, tensor := range tensors {
		entries[i] = tensorcodec.Tensor{Name: tensor.Name, DType: tensor.DType, Shape: tensor.Shape}
		size += tensor.getByteSize()
	}
	header := tensorcodec.AppendHeader(nil, map[string]string{"format": "pt"}, entries)

	file, err := os.Create(path)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	if _, err := file.Write(header); err != nil {
		return err
	}
	if c.Sparse {
		return file.Truncate(int64(len(header)) + size)
	}
	out := bufio.NewWriterSize(file, 1<<20)
	for _, tensor := range tensors {
		if err := tensor.writeValues(out, c.Seed); err != nil {
			return fmt.Errorf("%s: %s: %w", path, tensor.Name, err)
		}
	}
	return out.Flush()
}

func writeJSON(path string, value any) error {
	text, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(path, append(text, '\n'), 0o644)
}
