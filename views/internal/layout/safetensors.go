package layout

import (
	"bytes"
	"fmt"
	"io"
	"slices"

	"qfs/internal/filenames"
	"qfs/tensorcodec"
	"qfs/views/internal/plan"
	"qfs/views/internal/tile"
)

// safetensorsContainer keeps the source's shards, indexes, configs and side files.
type safetensorsContainer struct {
	*Layout
	plan *plan.Plan
}

// BuildSafetensors lays out the files of a plan, whose tensors converter produces on demand.
func BuildSafetensors(p *plan.Plan, converter *tile.Converter) (*Layout, error) {
	l := &Layout{converter: converter, Provenance: renderProvenance(p.Checkpoint(), p.Recipe(), p.Reference(), &p.Importance)}
	return l.build(&safetensorsContainer{l, p})
}

// BuildConfigs lays out only the configs of a plan, which determine Loaders.
func BuildConfigs(p *plan.Plan, converter *tile.Converter) (*Layout, error) {
	s := &safetensorsContainer{&Layout{converter: converter}, p}
	_, err := s.addConfigs()
	return s.Layout, err
}

func (s *safetensorsContainer) addFiles() (documents map[string][]byte, err error) {
	if documents, err = s.addConfigs(); err != nil {
		return nil, err
	}
	c, r := s.plan.Checkpoint(), s.plan.Recipe()
	selection, err := c.SelectFiles(r.Include, r.Exclude)
	if err != nil {
		return nil, err
	}
	s.EntryPoint, s.SourceFiles, s.ExcludedFiles = ".", selection.Files, selection.Excluded
	if c.ModelOptConfig != nil && !s.plan.IsOverlay() {
		s.ExcludedFiles = append(slices.Clone(s.ExcludedFiles), filenames.ModelOptConfig)
		slices.Sort(s.ExcludedFiles)
	}
	for _, config := range c.QWeightConfigs {
		// Loaders take these files to mean that the weights are still packed.
		if s.plan.IsOverlay() && !r.SuppliesConfig() {
			s.addUnchangedFile(config.File)
		} else {
			s.ExcludedFiles = append(slices.Clone(s.ExcludedFiles), config.Name)
			slices.Sort(s.ExcludedFiles)
		}
	}
	if err := s.addShards(); err != nil {
		return nil, err
	}
	for _, file := range selection.SideFiles {
		if file.Name == filenames.ModelCard {
			s.addModelCard(file)
		} else {
			s.addUnchangedFile(file)
		}
	}
	return documents, nil
}

// addShards keeps only the size of each shard and of the index, because most views
// of a mount are never opened.
func (s *safetensorsContainer) addShards() error {
	c := s.plan.Checkpoint()
	builder := shardBuilder{plan: s.plan}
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
			s.addUnchangedFile(shard.File)
		case len(builder.tensors) == 0:
			continue
		default:
			size := builder.renderHeader(shard)
			if len(builder.header) > tensorcodec.MaxHeaderBytes {
				return fmt.Errorf("%s: the converted header would exceed the limit of %d bytes", shard.Name, tensorcodec.MaxHeaderBytes)
			}
			s.addFile(shard.Name, size, nil, func() io.ReaderAt { return s.buildExtents(shard) })
			s.RewrittenShardCount++
		}
		s.ShardCount++
	}
	for i, index := range c.Indexes {
		s.addFile(index.Name, indexSizers[i].getSize(index.Metadata), nil, func() io.ReaderAt {
			tensors := slices.DeleteFunc(s.ListTensors(), func(t TensorInfo) bool { return !index.Covers(t.Shard) })
			return bytes.NewReader(renderIndex(index.Metadata, tensors))
		})
	}
	return nil
}

func (s *safetensorsContainer) listTensors() (tensors []TensorInfo) {
	builder := shardBuilder{plan: s.plan}
	for _, shard := range s.plan.Checkpoint().Shards {
		builder.listTensors(shard)
		for i := range builder.tensors {
			tensors = append(tensors, NewTensorInfo(&builder.tensors[i].Tensor, shard.Name))
		}
	}
	return tensors
}
