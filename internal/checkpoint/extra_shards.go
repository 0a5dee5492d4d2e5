package checkpoint

import (
	"errors"
	"slices"
	"strings"

	"qfs/internal/filenames"
	"qfs/tensorcodec"
)

// modelNamespaces are first components of tensor names that belong to the main
// model even if its other shards have no such tensor.
var modelNamespaces = []string{
	"model", "mtp", "lm_head", "language_model", "visual", "vision_model", "vision_tower", "audio_tower", "multi_modal_projector",
}

func getNamespace(tensorName string) string {
	namespace, _, _ := strings.Cut(tensorName, ".")
	return namespace
}

// getSeries returns the name of a numbered shard without its number, or "".
func getSeries(name string) string {
	if match := numberedShardPattern.FindStringSubmatch(name); match != nil {
		return match[1] + match[3]
	}
	return ""
}

// loadExtraShards classifies each top-level safetensors file that is not among
// shardNames, by its header: as another shard, a copy of the weights, or a side file.
func (l *fileLoader) loadExtraShards(names, shardNames []string) {
	mainShards := l.Shards
	if len(mainShards) == 0 {
		return
	}
	var mainTensors, namespaces map[string]bool
	for _, name := range names {
		if !filenames.IsSafetensors(name) || containsSorted(shardNames, name) || filenames.IsAdapter(name) || filenames.IsPrivateFile(name) {
			continue
		}
		isInSeries := getSeries(name) != "" && getSeries(name) == getSeries(shardNames[0])
		if !isInSeries && isRunArtifactFile(name) {
			continue
		}
		if !isInSeries && isCopyByName(name, shardNames[0]) {
			l.sideFiles.rejectedNames[name] = true
			continue
		}
		if mainTensors == nil {
			mainTensors, namespaces = collectTensorNames(mainShards)
		}
		l.group.Go(func() error {
			if err := l.loadExtraShard(name, isInSeries, mainTensors, namespaces); err != nil {
				l.addError(filenames.AddToError(name, err))
			}
			return nil
		})
	}
	_ = l.group.Wait() // errors are collected in l.errs
	slices.SortFunc(l.Shards, func(a, b *Shard) int { return compareFileNames(a.File, b.File) })
}

// isCopyByName avoids reading the headers of other shardings and variants of a model.
func isCopyByName(name, mainShardName string) bool {
	return strings.HasPrefix(name, "consolidated") || standardShardPattern.MatchString(removeVariant(name)) && name != mainShardName
}

func collectTensorNames(shards []*Shard) (tensorNames, namespaces map[string]bool) {
	tensorNames, namespaces = map[string]bool{}, map[string]bool{}
	for _, namespace := range modelNamespaces {
		namespaces[namespace] = true
	}
	for _, shard := range shards {
		for _, tensor := range shard.Tensors {
			tensorNames[tensor.Name], namespaces[getNamespace(tensor.Name)] = true, true
		}
	}
	return tensorNames, namespaces
}

func (l *fileLoader) loadExtraShard(name string, isInSeries bool, mainTensors, namespaces map[string]bool) error {
	file, err := l.openFile(l.tree, name)
	if err != nil {
		return err
	}
	shard := &Shard{}
	err = shard.readHeader(file)
	// A pointer is a file that the user chose not to download.
	isPointer := errors.Is(err, tensorcodec.ErrLFSPointer) && !isInSeries
	if err != nil && !isPointer {
		return errors.Join(err, file.Source.Close())
	}
	duplicateCount, isPartOfModel := 0, isInSeries
	for _, tensor := range shard.Tensors {
		// A trainer's wrapper module adds a prefix to every name.
		if _, unwrappedName, _ := strings.Cut(tensor.Name, "."); mainTensors[tensor.Name] || mainTensors[unwrappedName] && len(shard.Tensors) >= len(mainTensors) {
			duplicateCount++
		}
		isPartOfModel = isPartOfModel || namespaces[getNamespace(tensor.Name)]
	}
	// A quantized copy has the model's names for its weights, and up to three new names for each.
	isCopy := duplicateCount > 0 && (duplicateCount == len(shard.Tensors) || duplicateCount > maxSharedTensors && 4*duplicateCount >= len(shard.Tensors))
	switch {
	case isPointer || isCopy:
		l.withLock(func() { l.sideFiles.rejectedNames[name] = true })
	case isPartOfModel && !containsAdapterTensors(shard):
		shard.HasShadowedTensors = duplicateCount > 0
		shard.Tensors = slices.DeleteFunc(shard.Tensors, func(tensor *Tensor) bool { return mainTensors[tensor.Name] })
		l.withLock(func() { l.Shards, l.openFiles = append(l.Shards, shard), append(l.openFiles, file) })
		return l.countTensors(shard)
	}
	return file.Source.Close()
}

// maxSharedTensors allows a draft layer's shard to repeat the embedding, the final norm and the head.
const maxSharedTensors = 3

// loadExtraIndexes classifies each top-level index other than the main one. It is
// rewritten if its files are shards, copied if they are side files, and otherwise excluded.
func (l *fileLoader) loadExtraIndexes(names []string, mainIndexName string) {
	isShard := map[string]bool{}
	for _, shard := range l.Shards {
		isShard[shard.Name] = true
	}
	for _, name := range names {
		if !filenames.IsIndex(name) || name == mainIndexName || filenames.IsPrivateFile(name) {
			continue
		}
		l.sideFiles.rejectedNames[name] = true
		if filenames.IsMainWeights(name) {
			continue
		}
		file, err := l.sideFiles.loadFile(name)
		var document *Document
		var shardNames []string
		if err == nil {
			document, err = file.readDocument(maxIndexBytes)
		}
		if err == nil {
			_, shardNames, err = parseIndex(document)
		}
		switch {
		case err != nil:
			l.addError(filenames.AddToError(name, err))
		case slices.ContainsFunc(shardNames, func(name string) bool { return isShard[name] }):
			l.openFiles = append(l.openFiles, file)
			l.Indexes = append(l.Indexes, &Index{Name: name, Metadata: extractIndexMetadata(document), shardNames: shardNames})
		default:
			l.sideFiles.rejectedNames[name] = slices.ContainsFunc(shardNames, func(name string) bool {
				return l.sideFiles.rejectedNames[name] || !containsSorted(names, name)
			})
		}
	}
}
