package quant

import (
	"math/bits"
	"sync"
)

// valuesPerChunk is the number of values decoded at a time, unless a row is longer.
// A chunk fits in the L1 cache.
const valuesPerChunk = 4096

func getRowsPerChunk(columnCount int) int { return max(1, valuesPerChunk/columnCount) }

// buffer is a scratch buffer that grows to the largest requested size.
type buffer[T any] []T

// getSlice returns count elements with undefined content.
func (b *buffer[T]) getSlice(count int) []T {
	if count > len(*b) {
		// The allocator aligns a power of two to a cache line.
		*b = make([]T, 1<<bits.Len(uint(count-1)))
	}
	return (*b)[:count]
}

// getZeroedSlice returns count zeros, padded with zeros to a multiple of vectorStep.
func (b *buffer[T]) getZeroedSlice(count int) []T {
	zeros := b.getSlice(roundUpToMultiple(count, vectorStep))
	clear(zeros)
	return zeros
}

func roundUpToMultiple(count, step int) int { return ceilDivide(count, step) * step }

// workspace contains the scratch buffers of one call.
type workspace struct {
	source, secondSource decoder
	target               quantizer
	// ggml is a separate allocation, which aligns its arrays to cache lines.
	ggml *ggmlEncoder
}

var workspacePool = sync.Pool{New: func() any { return new(workspace) }}

func acquireWorkspace() *workspace { return workspacePool.Get().(*workspace) }

func (w *workspace) release() {
	// The pool must not keep the caller's slices alive.
	w.source.band, w.secondSource.band, w.target.band = Band{}, Band{}, Band{}
	workspacePool.Put(w)
}

// unitScale with singleRunShift makes a codec an unscaled conversion.
var unitScale = []float32{1}
