package tile

import (
	"encoding/binary"
	"math"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"qfs/internal/checkpoint"
	"qfs/quant"
)

// GlobalScaleGroup is the modules that share a tensor-wide scale.
type GlobalScaleGroup struct {
	converter *Converter
	modules   []*checkpoint.Module
	format    quant.Format

	// mu makes concurrent readers share one scan. A failed scan is retried.
	mu     sync.Mutex
	cached atomic.Pointer[globalScale]
}

// globalScale is what a tile needs to know about the rest of its group.
type globalScale struct {
	maxAbs, value float32
	// isRepack means that the stored codes and scales are valid under value.
	isRepack bool
}

// GetScaleGroup returns the one group of these modules, for every tensor and view.
func (c *Converter) GetScaleGroup(modules []*checkpoint.Module, format quant.Format) *GlobalScaleGroup {
	type groupKey struct {
		first, last checkpoint.Matrix
		moduleCount int
		format      quant.Format
	}
	key := groupKey{modules[0].Matrix, modules[len(modules)-1].Matrix, len(modules), format}
	group, _ := c.scaleGroups.LoadOrStore(key, &GlobalScaleGroup{converter: c, modules: modules, format: format})
	return group.(*GlobalScaleGroup)
}

// ReadAt reads the global scale as a little-endian float32.
func (g *GlobalScaleGroup) ReadAt(dst []byte, offset int64) (_ int, err error) {
	defer checkpoint.RecoverPanic(&err, g.modules[0].Matrix.Errorf)
	groupScale, err := g.getGlobalScale()
	if err != nil {
		return 0, err
	}
	return copy(dst, binary.LittleEndian.AppendUint32(nil, math.Float32bits(groupScale.value))[offset:]), nil
}

// getGlobalScale computes the scale once. It returns zero for a nil group.
func (g *GlobalScaleGroup) getGlobalScale() (globalScale, error) {
	if g == nil {
		return globalScale{}, nil
	}
	if cached := g.cached.Load(); cached != nil {
		return *cached, nil
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if cached := g.cached.Load(); cached != nil {
		return *cached, nil
	}
	groupScale, err := g.readStoredScale()
	if err == nil && !groupScale.isRepack {
		groupScale.maxAbs, err = g.scanMaxAbs()
		groupScale.value = quant.ComputeGlobalScale(groupScale.maxAbs)
	}
	if err == nil {
		g.cached.Store(&groupScale)
	}
	return groupScale, err
}

// readStoredScale sets isRepack if all modules are stored in the format with one global scale.
func (g *GlobalScaleGroup) readStoredScale() (globalScale, error) {
	var values []float32
	for _, m := range g.modules {
		if m.Global == quant.NoGlobal || m.Scale != g.format.Scale || !checkpoint.CanCopyCodes(m.Matrix, g.format) {
			return globalScale{}, nil
		}
		value, err := m.ReadGlobalScale()
		if err != nil {
			return globalScale{}, err
		}
		if m.Global != g.format.Global {
			value = 1 / value
		}
		values = append(values, value)
	}
	isValid := values[0] > 0 && values[0] <= math.MaxFloat32
	return globalScale{value: values[0], isRepack: isValid && len(slices.Compact(values)) == 1}, nil
}

// scanMaxAbs uses all cores, since every tile of the group waits for it.
func (g *GlobalScaleGroup) scanMaxAbs() (float32, error) {
	const prefetchTileCount = 16
	var tiles []tile
	for _, m := range g.modules {
		conversion := Conversion{Matrix: m.Matrix, Encoder: quant.Encoder{Format: quant.Format{Code: quant.E4M3}}}
		for firstRow, tileRowCount := 0, g.converter.chooseTileRows(conversion); firstRow < m.RowCount; firstRow += tileRowCount {
			tiles = append(tiles, tile{conversion, firstRow, min(tileRowCount, m.RowCount-firstRow)})
		}
	}
	maxima := make([]float32, len(tiles))
	var group errgroup.Group
	var hasFailed atomic.Bool
	group.SetLimit(runtime.GOMAXPROCS(0))
	for i, prefetchIndex := 0, 0; i < len(tiles) && !hasFailed.Load(); i++ {
		for ; prefetchIndex < min(i+prefetchTileCount, len(tiles)); prefetchIndex++ {
			next := tiles[prefetchIndex]
			next.Matrix.PrefetchRows(next.firstRow, next.rowCount)
		}
		group.Go(func() error {
			err := g.converter.readSource(tiles[i], func(src *quant.Band) (err error) {
				maxima[i], err = quant.MaxAbs(src)
				return err
			})
			hasFailed.CompareAndSwap(false, err != nil)
			return err
		})
	}
	err := group.Wait()
	return slices.Max(maxima), err
}
