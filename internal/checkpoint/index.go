package checkpoint

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"qfs/internal/filenames"
	"qfs/internal/jsonedit"
)

// Index is a safetensors index.
type Index struct {
	Name string
	// Metadata is the index without its weight_map.
	Metadata jsonedit.Document

	// shardNames are sorted. They are nil for the main index, which covers every shard.
	shardNames []string
}

// Covers reports whether the index lists the tensors of a shard.
func (i *Index) Covers(shardName string) bool {
	return i.shardNames == nil || containsSorted(i.shardNames, shardName)
}

// parseIndex returns the shard of each tensor, and the sorted names of the shards.
func parseIndex(index *Document) (weightMap map[string]string, shardNames []string, err error) {
	entries := gjson.GetBytes(index.Text, "weight_map")
	if !entries.IsObject() {
		return nil, nil, errors.New("the index has no weight_map")
	}
	weightMap = make(map[string]string, min(len(entries.Raw)/96, MaxTensors))
	seenShards := map[string]bool{}
	for tensor, shard := range entries.ForEach {
		if !seenShards[shard.Str] && (!fs.ValidPath(shard.Str) || !filenames.IsSafetensors(shard.Str)) {
			return nil, nil, fmt.Errorf("%.200s: %.200s is not a .safetensors file inside the checkpoint", tensor.Str, shard.Raw)
		}
		if len(weightMap) == MaxTensors {
			return nil, nil, errTooManyTensors
		}
		seenShards[shard.Str], weightMap[tensor.Str] = true, shard.Str
	}
	for _, name := range slices.Sorted(maps.Keys(seenShards)) {
		shardNames = append(shardNames, strings.Clone(name))
	}
	return weightMap, shardNames, nil
}

// applyWeightMap selects one copy of each tensor name. A tensor that the index
// omits is kept, because loaders read whole shards.
func (c *Checkpoint) applyWeightMap(weightMap map[string]string) error {
	var errs []error
	foundCount := 0
	for _, shard := range c.Shards {
		shard.Tensors = slices.DeleteFunc(shard.Tensors, func(tensor *Tensor) bool {
			indexedShard, isIndexed := weightMap[tensor.Name]
			if isIndexed && indexedShard == shard.Name {
				foundCount++
			}
			isShadowed := isIndexed && indexedShard != shard.Name
			shard.HasShadowedTensors = shard.HasShadowedTensors || isShadowed
			return isShadowed
		})
		c.Tensors = append(c.Tensors, shard.Tensors...)
	}
	slices.SortFunc(c.Tensors, compareTensorNames)
	for i := 1; i < len(c.Tensors); i++ {
		if a, b := c.Tensors[i-1], c.Tensors[i]; a.Name == b.Name {
			errs = append(errs, a.Errorf("also stored in %s, and no index selects one copy", b.Shard.Name))
		}
	}
	if foundCount < len(weightMap) {
		for _, tensor := range c.Tensors {
			delete(weightMap, tensor.Name)
		}
		for name, shard := range weightMap {
			errs = append(errs, fmt.Errorf("%s: %s: the index assigns the tensor to this shard, which lacks it; restore the matching index, or delete this one", shard, name))
		}
	}
	return joinSortedErrors(errs)
}

func extractIndexMetadata(index *Document) jsonedit.Document {
	metadata := jsonedit.Document("{}")
	for key, value := range gjson.ParseBytes(index.Text).ForEach {
		if key.Str != "weight_map" && (key.Str != "metadata" || value.IsObject()) {
			metadata = metadata.SetRaw(value.Raw, key.Str)
		}
	}
	return metadata
}
