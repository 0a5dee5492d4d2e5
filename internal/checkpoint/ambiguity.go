package checkpoint

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
)

const sampledTensorCount, sampledTensorBytes = 16, 4096

// checkSingleFileAgrees reports a model.safetensors that differs from the shards of the
// index beside it. Saving a model over an older one with another shard size leaves both.
func (l *fileLoader) checkSingleFileAgrees(names, shardNames []string, indexName string) {
	singleName := strings.TrimSuffix(indexName, ".index.json")
	if !slices.Contains(singleShardNames, singleName) || !containsSorted(names, singleName) || containsSorted(shardNames, singleName) {
		return
	}
	file, err := l.openFile(l.tree, singleName)
	if err != nil {
		return
	}
	defer file.Source.Close()
	single := &Shard{}
	if single.readHeader(file) != nil {
		return // No loader can read the file, so only the shards are the model.
	}
	if err := compareSampledTensors(single, l.Shards); err != nil {
		l.addError(fmt.Errorf("%s: %w; transformers loads this file and vLLM the shards of %s, so delete the stale one, or give this file as the source",
			singleName, err, indexName))
	}
}

// compareSampledTensors compares the middle of evenly spaced tensors of single with the same tensors in shards.
func compareSampledTensors(single *Shard, shards []*Shard) error {
	for index := 0; index < len(single.Tensors); index += len(single.Tensors)/sampledTensorCount + 1 {
		tensor := single.Tensors[index]
		for _, shard := range shards {
			position, isPresent := slices.BinarySearchFunc(shard.Tensors, tensor, compareTensorNames)
			if !isPresent {
				continue
			}
			expected, expectedErr := readTensorSample(tensor)
			actual, err := readTensorSample(shard.Tensors[position])
			if err = errors.Join(err, expectedErr); err != nil {
				return err
			}
			if !bytes.Equal(expected, actual) {
				return fmt.Errorf("%s differs from its copy in %s", tensor.Name, shard.Name)
			}
		}
	}
	return nil
}

func readTensorSample(tensor *Tensor) ([]byte, error) {
	sample := make([]byte, min(tensor.Size/2, sampledTensorBytes))
	return sample, tensorRange{tensor, tensor.Size / 2, len(sample)}.readInto(sample)
}
