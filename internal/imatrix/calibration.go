package imatrix

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	lru "github.com/hashicorp/golang-lru/v2"

	"qfs/internal/checkpoint"
	"qfs/internal/ggufmodel"
	"qfs/internal/transform"
)

const otherModelAdvice = "it was made for another model, so create one for this model with llama-imatrix"

// fusedTensors lists, for a tensor that some GGUF files have instead, the tensors with the same input.
var fusedTensors = map[string][]string{
	"attn_qkv.weight":         {"attn_q.weight", "attn_k.weight", "attn_v.weight"},
	"ffn_gate_up_exps.weight": {"ffn_gate_exps.weight", "ffn_up_exps.weight"},
	"ssm_in.weight":           {"attn_qkv.weight", "attn_gate.weight"},
	latentProjectionName:      {"attn_v_b.weight"},
}

const headName = "output.weight"

// latentProjectionName has one vector, which serves all heads.
const latentProjectionName = "attn_kv_b.weight"

// Calibration is a file's vectors, assigned to the weights of one model. It is safe for concurrent use.
type Calibration struct {
	*File
	Model *ggufmodel.Model

	tensorVectors map[string][]*Vector
	moduleVectors map[*checkpoint.Module]*Vector
	vectorCache   *lru.Cache[*weightedMatrix, *bandVectors]
}

// Assign returns an error if the names or shapes of the entries are not those of model, or a value is invalid.
func (f *File) Assign(model *ggufmodel.Model) (*Calibration, error) { return f.assign(model, false) }

// assign ignores an unknown entry in a layer of model if isPartial, which means that model lacks some tensors.
func (f *File) assign(model *ggufmodel.Model, isPartial bool) (*Calibration, error) {
	c := &Calibration{File: f, Model: model, tensorVectors: map[string][]*Vector{}, moduleVectors: map[*checkpoint.Module]*Vector{}}
	c.vectorCache, _ = lru.New[*weightedMatrix, *bandVectors](cachedMatrixCount) // fails only for a size below 1
	tensors := make(map[string]*ggufmodel.Tensor, len(model.Tensors))
	for _, tensor := range model.Tensors {
		tensors[tensor.Name] = tensor
	}
	hasEntry := make([]bool, model.BlockCount)
	for _, name := range slices.Sorted(maps.Keys(f.entries)) {
		prefix, _ := cutLayerPrefix(name)
		layer, err := strconv.ParseUint(strings.Trim(prefix, "blk."), 10, 31)
		isInLayer := err == nil && int(layer) < model.BlockCount
		if isInLayer {
			hasEntry[layer] = true
		}
		if found := findTensors(name, tensors); found != nil {
			if err := c.assignEntry(f.entries[name], found); err != nil {
				return nil, err
			}
		} else if isIgnored := isPartial && isInLayer || name == headName; !isIgnored {
			return nil, f.errorf("has the entry %q, and the model has no such tensor; %s", name, otherModelAdvice)
		}
	}
	layerCount := model.BlockCount - model.NextNCount
	if layer := slices.Index(hasEntry[:layerCount], false); layer >= 0 {
		return nil, f.errorf("has no entry blk.%d.*, and the model has %d layers; %s", layer, layerCount, otherModelAdvice)
	}
	for _, tensor := range model.Tensors {
		c.assignModules(tensor)
	}
	return c, nil
}

// cutLayerPrefix splits a name after "blk.N.". The prefix is empty for a tensor outside the layers.
func cutLayerPrefix(name string) (prefix, leaf string) {
	if components := strings.SplitAfterN(name, ".", 3); len(components) == 3 && components[0] == "blk." {
		return components[0] + components[1], components[2]
	}
	return "", name
}

// findTensors returns the tensors whose input an entry describes.
func findTensors(entryName string, tensors map[string]*ggufmodel.Tensor) (found []*ggufmodel.Tensor) {
	if tensor := tensors[entryName]; tensor != nil {
		return append(found, tensor)
	}
	prefix, leaf := cutLayerPrefix(entryName)
	names := fusedTensors[leaf]
	if entryName == headName {
		// The embedding of a tied model is also its head.
		names = []string{"token_embd.weight"}
	}
	for _, name := range names {
		if tensors[prefix+name] == nil {
			return nil
		}
		found = append(found, tensors[prefix+name])
	}
	return found
}

func (c *Calibration) assignEntry(e *entry, found []*ggufmodel.Tensor) error {
	length, matrixCount := found[0].Dimensions[0], 1
	if len(found[0].Dimensions) > 2 {
		matrixCount = found[0].Dimensions[2]
	}
	vectorCount := matrixCount
	if strings.HasSuffix(e.name, latentProjectionName) {
		vectorCount = 1
	}
	if e.valueCount != int64(length)*int64(vectorCount) || e.countCount > 1 && e.countCount != int64(vectorCount) {
		storedCount := max(e.countCount, 1)
		return c.errorf("entry %s has shape [%d %d], and the model needs [%d %d]; %s",
			e.name, storedCount, e.valueCount/storedCount, vectorCount, length, otherModelAdvice)
	}
	vectors, err := c.splitEntry(e, length)
	if vectorCount < matrixCount {
		vectors = slices.Repeat(vectors, matrixCount)
	}
	for _, tensor := range found {
		if tensor.Name == e.name || c.entries[tensor.Name] == nil {
			c.tensorVectors[tensor.Name] = vectors
		}
	}
	return err
}

// assignModules gives each module the vector of its first part that has one, in the module's column order.
func (c *Calibration) assignModules(tensor *ggufmodel.Tensor) {
	vectors, firstRow := c.tensorVectors[tensor.Name], 0
	if vectors == nil || len(tensor.Dimensions) < 2 {
		return
	}
	for _, part := range tensor.Parts {
		if part.Module == nil {
			return
		}
		rowCount, columnCount := part.Matrix.Shape()
		if columnCount != tensor.Dimensions[0] {
			return
		}
		// A part that spans several matrices has one attention head in each.
		spanned := vectors[firstRow/tensor.Dimensions[1] : (firstRow+rowCount-1)/tensor.Dimensions[1]+1]
		firstRow += rowCount
		getColumn, ok := transform.TraceColumns(part.Matrix, part.Module.Matrix)
		if !ok || slices.Contains(spanned, nil) || c.moduleVectors[part.Module] != nil {
			continue
		}
		vector := spanned[0]
		if part.Matrix != part.Module.Matrix || len(spanned) > 1 {
			vector = new(*vector)
			vector.getColumn, vector.rangeCount = getColumn, len(slices.Compact(slices.Clone(spanned)))
		}
		c.moduleVectors[part.Module] = vector
	}
}

// FindModuleVector returns the vector of a module, or nil if the file has no data for it.
func (c *Calibration) FindModuleVector(m *checkpoint.Module) *Vector { return c.moduleVectors[m] }
