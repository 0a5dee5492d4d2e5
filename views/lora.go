package views

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"sync"

	"qfs/internal/checkpoint"
	"qfs/internal/format"
	"qfs/internal/lora"
	"qfs/views/recipe"
)

// Adapter is a LoRA adapter that is merged into a view.
type Adapter struct {
	recipe.Adapter
	// Tree contains the adapter, and stays open until the source is closed.
	Tree fs.FS
	// FileNames are the files of Tree that the view uses.
	FileNames []string
}

// Adapters returns the view's adapters, in the order in which they are merged.
func (v *View) Adapters() []Adapter { return slices.Clone(v.source.merge.adapters) }

// MergedCheckpoint returns the values that the view encodes, or nil if they are the source's.
func (v *View) MergedCheckpoint() *checkpoint.Checkpoint {
	if len(v.source.merge.adapters) == 0 {
		return nil
	}
	return v.source.checkpoint
}

// mergeState is how a Source derives from the one that [Open] returned, and what derives from it.
type mergeState struct {
	adapters []Adapter
	notes    []string

	// The remaining fields are set only in the Source that Open returned.
	mu      sync.Mutex
	opened  map[string]openAdapter
	sources map[mergeKey]*Source
	factors *lora.FactorCache
}

type openAdapter struct {
	*lora.Adapter
	tree fs.FS
}

type mergeKey struct {
	base     *Source
	location string
	scale    float64
}

// mergeAdapters returns the source with adapters merged. Views with the same adapters share one.
func (s *Source) mergeAdapters(adapters []recipe.Adapter) (merged *Source, err error) {
	s.merge.mu.Lock()
	defer s.merge.mu.Unlock()
	if s.merge.opened == nil {
		s.merge.opened, s.merge.sources, s.merge.factors = map[string]openAdapter{}, map[mergeKey]*Source{}, lora.NewFactorCache()
	}
	merged = s
	for _, adapter := range adapters {
		if adapter.Location == "" {
			return nil, fmt.Errorf("qfs.json identifies an adapter only by its digest; give the adapter with digest %s to --lora", adapter.Digest)
		}
		if merged, err = s.mergeAdapter(merged, adapter); err != nil {
			return nil, fmt.Errorf("adapter %s: %w", adapter.Location, err)
		}
	}
	return merged, nil
}

func (s *Source) mergeAdapter(base *Source, adapter recipe.Adapter) (*Source, error) {
	opened, err := s.openAdapter(adapter.Location)
	if err != nil {
		return nil, err
	}
	if adapter.Digest != "" && adapter.Digest != opened.Digest {
		return nil, fmt.Errorf("has digest %s; expected %s, which the recipe records", opened.Digest, adapter.Digest)
	}
	key := mergeKey{base, adapter.Location, adapter.Scale}
	if s.merge.sources[key] == nil {
		c, notes, err := opened.Merge(base.checkpoint, adapter.Scale, s.merge.factors)
		if err != nil {
			return nil, err
		}
		adapter.Digest = opened.Digest
		merged := &Source{converter: s.converter, openReference: s.openReference, logger: s.logger}
		merged.setCheckpoint(c)
		merged.merge.adapters = append(slices.Clip(base.merge.adapters), Adapter{adapter, opened.tree, opened.ListFileNames()})
		merged.merge.notes = slices.Concat(base.merge.notes, notes)
		s.merge.sources[key] = merged
		s.logger.Debug("adapter merged", "location", adapter.Location, "scale", adapter.Scale, "digest", adapter.Digest)
	}
	return s.merge.sources[key], nil
}

func (s *Source) openAdapter(location string) (opened openAdapter, err error) {
	if opened, ok := s.merge.opened[location]; ok {
		return opened, nil
	}
	if opened.tree, err = s.openReference(location); err != nil {
		return opened, err
	}
	if opened.Adapter, err = lora.Open(opened.tree); err != nil {
		return opened, errors.Join(err, closeTree(opened.tree))
	}
	s.merge.opened[location] = opened
	return opened, nil
}

func (m *mergeState) close() (err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, merged := range m.sources {
		err = errors.Join(err, merged.imatrices.close())
	}
	for _, opened := range m.opened {
		err = errors.Join(err, opened.Close(), closeTree(opened.tree))
	}
	return err
}

func closeTree(tree fs.FS) error {
	if closer, ok := tree.(io.Closer); ok {
		return closer.Close()
	}
	return nil
}

// getCacheBytes returns the budget of the adapters' factors, which is 0 until a view has an adapter.
func (m *mergeState) getCacheBytes() int64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.factors == nil {
		return 0
	}
	return lora.FactorCacheBytes
}

// countDerivedTensors returns the number of tensor headers that merges have copied.
func (m *mergeState) countDerivedTensors() (count int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, merged := range m.sources {
		count += merged.TensorCount()
	}
	return count
}

func isMerged(m *checkpoint.Module) bool { return m.IsPatched() || m.Codes.IsReplaced() }

// describeSource returns how the source encodes a module, and whether an adapter changes it.
func describeSource(m *checkpoint.Module) string {
	if isMerged(m) {
		return format.Describe(m.Format) + " + adapter"
	}
	return format.Describe(m.Format)
}
