// Package checkpoint interprets a file tree as a model: which files are shards,
// which tensors store each weight, and how that weight is encoded. Loading reads
// only configs and headers; weights are read through a [Matrix].
package checkpoint

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"qfs/internal/family"
	"qfs/internal/format"
	"qfs/internal/jsonedit"
	"qfs/tensorcodec"
)

// These limits are well above any real checkpoint.
const (
	// MaxTensors bounds the tensors of a checkpoint. Each expert of a stack counts as one.
	MaxTensors = 2_000_000
	// MaxExpertWeights bounds the weights of one expert of a stack.
	MaxExpertWeights = 1 << 28
	maxConfigBytes   = 64 << 20
	maxIndexBytes    = 256 << 20
)

// Checkpoint is a loaded model. It is read-only and safe for concurrent use.
type Checkpoint struct {
	// Configs are config.json and Mistral's params.json, if present.
	Configs []*Document
	// ModelOptConfig is nil if absent.
	ModelOptConfig *Document
	// QWeightConfigs are the side configs of an AWQ or GPTQ checkpoint.
	QWeightConfigs []*Document
	// Indexes are the indexes of Shards, which a view must rewrite.
	Indexes []*Index
	Shards  []*Shard

	// Tensors, Modules and Stacks are sorted by name.
	Tensors []*Tensor
	Modules []*Module
	Stacks  []*Stack
	// UnknownStacks look like stacked experts of a family that qfs does not know.
	UnknownStacks []*Tensor
	Quantization  *format.Config
	Architecture  *family.Architecture
	// DType is the model's float type.
	DType tensorcodec.DType

	// Repository and Commit are empty unless the tree is [source.Published].
	Repository, Commit string
	// HeaderDigest hashes the name, dtype, shape and shard of every tensor, once.
	HeaderDigest func() string
	// Adapters identifies the adapters that are merged into a derived checkpoint, in order.
	Adapters []string

	patches            map[string][]Patch
	decodeErrors       []error
	openFiles          []*File
	sideFiles          *sideFileSet
	bytesRead          *atomic.Int64
	stackCache         stackCache
	codeCache          codeCache
	hasQuantizedConv1D bool
}

// Shard is one safetensors file.
type Shard struct {
	*File
	Metadata map[string]string
	// Tensors are sorted by name, and omit those that the index assigns to another shard.
	Tensors []*Tensor
	// HasShadowedTensors means that Tensors omits some of the file's tensors.
	HasShadowedTensors bool
}

// Tensor is a tensor's header and its location in the checkpoint.
type Tensor struct {
	tensorcodec.Tensor
	Shard *Shard
	// Module or Stack is the weight that this tensor is part of, if any.
	Module *Module
	Stack  *Stack
	// IsCalibrationState marks a scale that only the source's quantization_config uses.
	IsCalibrationState bool

	// These are set only in a derived checkpoint. patched is nil for a part of a module.
	replacedDType tensorcodec.DType
	patched       *patchedWeight
}

// Storage returns the storage that the tensor is part of, or nil.
func (t *Tensor) Storage() *Storage {
	if modules := t.Modules(); len(modules) > 0 {
		return modules[0].Storage
	}
	return nil
}

// Modules returns the modules that the tensor is part of: none, one, or all of a stack.
func (t *Tensor) Modules() []*Module {
	switch {
	case t.Module != nil:
		return t.Module.checkpoint.Modules[t.Module.Index:][:1]
	case t.Stack != nil:
		return t.Stack.Modules
	}
	return nil
}

// Errorf returns an error that names the tensor and its file.
func (t *Tensor) Errorf(template string, args ...any) error {
	return fmt.Errorf("%s: %s: %w", t.Shard.Name, t.Name, fmt.Errorf(template, args...))
}

// Load reads a checkpoint's configs and headers. Its error names every unusable
// file. Weights that cannot be decoded are reported by [Checkpoint.CheckDecodable].
func Load(tree fs.FS) (*Checkpoint, error) {
	c, err := load(tree, true)
	if err == nil && len(c.Shards) == 0 {
		return nil, errors.Join(c.newNoShardsError(), c.Close())
	}
	return c, err
}

// LoadReference is Load for a checkpoint that may consist of only a config. It
// ignores side files.
func LoadReference(tree fs.FS) (*Checkpoint, error) { return load(tree, false) }

func newEmptyCheckpoint() *Checkpoint { return &Checkpoint{bytesRead: new(atomic.Int64)} }

func load(tree fs.FS, needsSideFiles bool) (*Checkpoint, error) {
	c := newEmptyCheckpoint()
	c.HeaderDigest = sync.OnceValue(c.hashHeaders)
	if err := c.loadFiles(tree, needsSideFiles); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	c.parseSettings()
	if err := c.findWeights(); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	c.AllocateStackCache(0)
	return c, nil
}

// CheckDecodable returns an error that names every tensor and setting whose
// encoding qfs cannot read. Such a checkpoint can be copied, but not fully decoded.
func (c *Checkpoint) CheckDecodable() error { return errors.Join(c.decodeErrors...) }

// BytesRead returns the number of bytes read from the checkpoint's files.
func (c *Checkpoint) BytesRead() int64 { return c.bytesRead.Load() }

// Files returns the shards, indexes and configs, sorted by name.
func (c *Checkpoint) Files() []*File { return c.openFiles }

// Close closes the files.
func (c *Checkpoint) Close() error {
	var errs []error
	for _, file := range c.openFiles {
		errs = append(errs, file.Source.Close())
	}
	return errors.Join(errs...)
}

// FindModule returns the module of a name, or nil.
func (c *Checkpoint) FindModule(name string) *Module {
	index, ok := c.searchModules(name)
	if !ok {
		return nil
	}
	return c.Modules[index]
}

// ListDescendants returns the modules whose names start with parent and a dot.
func (c *Checkpoint) ListDescendants(parent string) []*Module {
	if parent == "" {
		return c.Modules
	}
	start, _ := c.searchModules(parent + ".")
	end, _ := c.searchModules(parent + "/") // "/" follows "." in ASCII
	return c.Modules[start:end]
}

func (c *Checkpoint) searchModules(name string) (int, bool) {
	return slices.BinarySearchFunc(c.Modules, name, func(m *Module, name string) int { return strings.Compare(m.Name, name) })
}

func (c *Checkpoint) hashHeaders() string {
	digest := sha256.New()
	var line []byte
	for _, shard := range c.Shards {
		digest.Write(append(jsonedit.AppendString(line[:0], shard.Name), '\n'))
		for _, t := range shard.Tensors {
			line = append(jsonedit.AppendString(line[:0], t.Name), t.DType.String()...)
			line = append(tensorcodec.AppendShape(line, t.Shape), '\n')
			digest.Write(line)
		}
	}
	return fmt.Sprintf("sha256:%x", digest.Sum(nil))
}
