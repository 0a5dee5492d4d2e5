package checkpoint

import (
	"maps"
	"slices"
	"sync"

	"qfs/internal/jsonedit"
	"qfs/tensorcodec"
)

// Derivation collects changes to a checkpoint, which stays unmodified. Weights are named as
// tensors are, and a module by [Module.WeightName].
type Derivation struct {
	base    *Checkpoint
	patches map[string][]Patch
	// replacements has, by name, the tensors that replace or join those of base.
	replacements map[string]replacement
	configs      []*Document
	sideFiles    map[string]*File
}

// replacement is a tensor of any file, and the shard of the checkpoint that lists it.
type replacement struct {
	tensor    Tensor
	shardName string
}

// StartDerivation returns a derivation without changes. c must come from [Load].
func (c *Checkpoint) StartDerivation() *Derivation {
	d := &Derivation{base: c, patches: map[string][]Patch{}, replacements: map[string]replacement{}, configs: slices.Clone(c.Configs), sideFiles: map[string]*File{}}
	maps.Copy(d.patches, c.patches)
	return d
}

// AddPatch appends a patch to those of a weight.
func (d *Derivation) AddPatch(name string, patch Patch) {
	d.patches[name] = append(slices.Clip(d.patches[name]), patch)
}

// RemovePatches restores the stored values of a weight.
func (d *Derivation) RemovePatches(name string) { delete(d.patches, name) }

// ReplaceTensor gives the tensor of a name the shape and values of stored. The tensor keeps
// the shard and the model dtype of template, a tensor of the checkpoint with any name.
func (d *Derivation) ReplaceTensor(name string, template, stored *Tensor) {
	tensor := Tensor{Tensor: stored.Tensor, Shard: stored.Shard, replacedDType: template.ModelDType()}
	tensor.Name = name
	d.replacements[name] = replacement{tensor, d.base.findListingShard(template).Name}
	d.RemovePatches(name)
}

// DuplicateTensor adds an unquantized tensor, with its changes so far, under another name.
func (d *Derivation) DuplicateTensor(name string, original *Tensor) {
	stored := original
	if replaced, ok := d.replacements[original.Name]; ok {
		stored = &replaced.tensor
	}
	d.ReplaceTensor(name, original, stored)
	d.patches[name] = d.patches[original.Name]
}

// EditConfigs applies edit to each config.
func (d *Derivation) EditConfigs(edit func(jsonedit.Document) jsonedit.Document) {
	for i, config := range d.configs {
		if edited := edit(config.Text); string(edited) != string(config.Text) {
			text, _ := jsonedit.ParseLenient(edited.Indent()) // an edit keeps a document valid
			d.configs[i] = &Document{File: config.File, Text: text}
		}
	}
}

// SetSideFile replaces or adds a default side file, or removes it if file is nil.
func (d *Derivation) SetSideFile(name string, file *File) { d.sideFiles[name] = file }

// Build returns the changed checkpoint. It reads the files of the base, so only the base is closed.
func (d *Derivation) Build() (*Checkpoint, error) {
	base := d.base
	c := new(*base)
	c.Configs, c.patches = d.configs, d.patches
	c.Shards, c.Tensors, c.Modules, c.Stacks, c.UnknownStacks, c.decodeErrors = nil, nil, nil, nil, nil, nil
	for _, shard := range base.Shards {
		derived := d.deriveShard(shard)
		c.Shards, c.Tensors = append(c.Shards, derived), append(c.Tensors, derived.Tensors...)
	}
	slices.SortFunc(c.Tensors, compareTensorNames)
	c.sideFiles = d.deriveSideFiles(c)
	c.parseSettings()
	c.DType = base.DType
	if err := c.findWeights(); err != nil {
		return nil, err
	}
	c.attachPatches()
	return c, nil
}

func (d *Derivation) deriveShard(shard *Shard) *Shard {
	derived := &Shard{File: shard.File, Metadata: shard.Metadata, HasShadowedTensors: shard.HasShadowedTensors}
	for _, t := range shard.Tensors {
		if _, isReplaced := d.replacements[t.Name]; !isReplaced {
			derived.Tensors = append(derived.Tensors, &Tensor{Tensor: t.Tensor, Shard: t.Shard, replacedDType: t.replacedDType})
		}
	}
	for _, r := range d.replacements {
		if r.shardName == shard.Name {
			derived.Tensors, derived.HasShadowedTensors = append(derived.Tensors, &r.tensor), true
		}
	}
	slices.SortFunc(derived.Tensors, compareTensorNames)
	return derived
}

func (d *Derivation) deriveSideFiles(c *Checkpoint) *sideFileSet {
	base := d.base.sideFiles
	set := &sideFileSet{checkpoint: c, tree: base.tree, rejectedNames: base.rejectedNames, defaultNames: maps.Clone(base.defaultNames)}
	for name, file := range base.loadedFiles.Range {
		set.loadedFiles.Store(name, file)
	}
	for name, file := range d.sideFiles {
		if delete(set.defaultNames, name); file != nil {
			set.defaultNames[name] = true
			set.loadedFiles.Store(name, file)
		}
	}
	set.getDefaults = sync.OnceValues(func() (*FileSelection, error) { return set.newSelection(set.defaultNames) })
	return set
}

// findListingShard returns the shard in whose Tensors t is, which a replacement is not stored in.
func (c *Checkpoint) findListingShard(t *Tensor) *Shard {
	index := slices.IndexFunc(c.Shards, func(shard *Shard) bool { return findTensor(shard.Tensors, t.Name) != nil })
	return c.Shards[index]
}

// FindTensor returns the tensor of a name, or nil.
func (c *Checkpoint) FindTensor(name string) *Tensor { return findTensor(c.Tensors, name) }

func findTensor(sortedTensors []*Tensor, name string) *Tensor {
	if index, ok := slices.BinarySearchFunc(sortedTensors, &Tensor{Tensor: tensorcodec.Tensor{Name: name}}, compareTensorNames); ok {
		return sortedTensors[index]
	}
	return nil
}
