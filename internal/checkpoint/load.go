package checkpoint

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"qfs/internal/filenames"
	"qfs/source"
	"qfs/tensorcodec"
)

// maxConcurrentOpens hides the latency of remote storage.
const maxConcurrentOpens = 64

// fileLoader opens files concurrently and collects their errors.
type fileLoader struct {
	*Checkpoint
	tree        fs.FS
	group       errgroup.Group
	tensorCount atomic.Int64

	mu   sync.Mutex
	errs []error
}

func (c *Checkpoint) loadFiles(tree fs.FS, needsSideFiles bool) error {
	names, err := listTopLevelFiles(tree)
	if err != nil {
		return err
	}
	if published, ok := tree.(source.Published); ok {
		c.Repository, c.Commit = published.Revision()
	}
	l := &fileLoader{Checkpoint: c, tree: tree}
	l.group.SetLimit(maxConcurrentOpens)
	c.sideFiles = &sideFileSet{checkpoint: c, tree: tree, rejectedNames: map[string]bool{filenames.Provenance: true}}

	indexName, weightMap, shardNames, err := l.loadMainIndex(names)
	if err != nil {
		return err
	}
	for _, name := range shardNames {
		if isFile(tree, name) {
			l.openShard(name)
		} else {
			l.addError(fmt.Errorf("%s: this shard is missing; download it", name))
		}
	}
	for _, name := range []string{filenames.Config, filenames.MistralParams, filenames.ModelOptConfig} {
		if name == filenames.MistralParams && indexName == filenames.Index {
			c.sideFiles.rejectedNames[name] = true
		} else if containsSorted(names, name) {
			l.openConfig(name)
		}
	}
	if l.wait() == nil {
		l.checkSingleFileAgrees(names, shardNames, indexName)
		l.loadExtraShards(names, shardNames)
		l.loadExtraIndexes(names, indexName)
		l.loadQWeightFiles(names)
	}
	slices.SortFunc(c.openFiles, compareFileNames)
	slices.SortFunc(c.Configs, func(a, b *Document) int { return compareFileNames(a.File, b.File) })
	if needsSideFiles {
		l.errs = append(l.errs, c.sideFiles.loadDefaults()...)
	}
	if err := l.wait(); err != nil {
		return err
	}
	return c.applyWeightMap(weightMap)
}

// loadMainIndex returns the shards that loaders would use, and their index if they have one.
func (l *fileLoader) loadMainIndex(names []string) (indexName string, weightMap map[string]string, shardNames []string, err error) {
	candidates := listWeightCandidates(names)
	presentShards := listUnindexedShards(candidates)
	if indexName = chooseIndex(candidates); indexName == "" {
		return "", nil, presentShards, nil
	}
	file, err := l.openFile(l.tree, indexName)
	if err != nil {
		return "", nil, nil, err
	}
	document, err := file.readDocument(maxIndexBytes)
	if err == nil {
		weightMap, shardNames, err = parseIndex(document)
	}
	if err != nil {
		return "", nil, nil, errors.Join(filenames.AddToError(indexName, err), file.Source.Close())
	}
	isPresent := func(name string) bool { return isFile(l.tree, name) }
	if len(shardNames) > 0 && len(presentShards) > 0 && !slices.ContainsFunc(shardNames, isPresent) {
		switch {
		case presentShards[0]+".index.json" == indexName:
			// transformers prefers a single file to an index, so this checkpoint loads.
			return "", nil, presentShards, file.Source.Close()
		case standardShardPattern.MatchString(presentShards[0]):
			return "", nil, nil, errors.Join(fmt.Errorf("%s: the index is stale: it names shards such as %s, but the directory has %s; "+
				"restore the matching index, or delete this one", indexName, shardNames[0], presentShards[0]), file.Source.Close())
		}
	}
	l.openFiles = append(l.openFiles, file)
	l.Indexes = append(l.Indexes, &Index{Name: indexName, Metadata: extractIndexMetadata(document)})
	return indexName, weightMap, shardNames, nil
}

func (l *fileLoader) withLock(update func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	update()
}

func (l *fileLoader) addError(err error) { l.withLock(func() { l.errs = append(l.errs, err) }) }

func (l *fileLoader) wait() error {
	_ = l.group.Wait() // errors are collected in l.errs, so that all are reported
	return joinSortedErrors(l.errs)
}

func joinSortedErrors(errs []error) error {
	slices.SortFunc(errs, func(a, b error) int { return strings.Compare(a.Error(), b.Error()) })
	return errors.Join(errs...)
}

func (l *fileLoader) openAsync(name string, read func(*File) error) {
	l.group.Go(func() error {
		file, err := l.openFile(l.tree, name)
		if err == nil {
			l.withLock(func() { l.openFiles = append(l.openFiles, file) })
			err = read(file)
		}
		if err != nil {
			l.addError(filenames.AddToError(name, err))
		}
		return nil
	})
}

func (l *fileLoader) openShard(name string) {
	shard := &Shard{}
	l.Shards = append(l.Shards, shard)
	l.openAsync(name, func(file *File) error {
		if l.tensorCount.Load() > MaxTensors {
			return nil
		}
		if err := shard.readHeader(file); err != nil {
			return err
		}
		return l.countTensors(shard)
	})
}

func (l *fileLoader) countTensors(shard *Shard) error {
	if l.tensorCount.Add(int64(len(shard.Tensors))) > MaxTensors {
		return errTooManyTensors
	}
	return nil
}

func (s *Shard) readHeader(file *File) error {
	header, err := tensorcodec.ReadHeader(file, file.Size)
	if err != nil {
		return err
	}
	s.File, s.Metadata = file, header.Metadata
	tensors := make([]Tensor, len(header.Tensors))
	s.Tensors = make([]*Tensor, len(tensors))
	for i, tensor := range header.Tensors {
		tensors[i] = Tensor{Tensor: tensor, Shard: s}
		s.Tensors[i] = &tensors[i]
	}
	slices.SortFunc(s.Tensors, compareTensorNames)
	return nil
}

var errTooManyTensors = fmt.Errorf("the checkpoint exceeds the limit of %d tensors", MaxTensors)

func compareTensorNames(a, b *Tensor) int { return strings.Compare(a.Name, b.Name) }

func compareFileNames(a, b *File) int { return strings.Compare(a.Name, b.Name) }

func (l *fileLoader) openConfig(name string) {
	l.openAsync(name, func(file *File) error {
		config, err := file.readDocument(maxConfigBytes)
		switch {
		case name == filenames.ModelOptConfig:
			l.ModelOptConfig = config
		case err != nil:
		case slices.Contains(filenames.QWeightConfigs, name):
			l.withLock(func() { l.QWeightConfigs = append(l.QWeightConfigs, config) })
		default:
			l.withLock(func() { l.Configs = append(l.Configs, config) })
		}
		return err
	})
}
