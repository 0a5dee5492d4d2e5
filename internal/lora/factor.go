package lora

import (
	"qfs/cache"
	"qfs/internal/checkpoint"
	"qfs/quant"
)

// FactorCacheBytes is the budget of a [FactorCache].
const FactorCacheBytes = 16 << 20

// maxChunkValues bounds one read of a factor whose values are interleaved with others.
const maxChunkValues = 1 << 16

// FactorCache contains the packed factors that every tile of a weight needs.
type FactorCache struct{ packed *cache.Cache[factor] }

// NewFactorCache returns an empty cache, which any number of adapters can share.
func NewFactorCache() *FactorCache { return &FactorCache{cache.New[factor](FactorCacheBytes)} }

// factor is a matrix of length x rank values within a tensor. Its element [i, k] is the
// tensor's at offset + i x stride + k x rankStride, times scale.
type factor struct {
	tensor                     *checkpoint.Tensor
	length, rank               int
	offset, stride, rankStride int
	scale                      float32
}

// newFactorA returns one expert of a tensor of shape [experts x rank, inputs].
func newFactorA(tensor *checkpoint.Tensor, rank, expert int) factor {
	length := int(tensor.Shape[1])
	return factor{tensor: tensor, length: length, rank: rank, offset: expert * rank * length, stride: 1, rankStride: length, scale: 1}
}

// newFactorB returns one expert of a tensor of shape [outputs, rank x experts].
func newFactorB(tensor *checkpoint.Tensor, rank, expert, expertCount int, scale float32) factor {
	return factor{tensor: tensor, length: int(tensor.Shape[0]), rank: rank, offset: expert, stride: rank * expertCount, rankStride: expertCount, scale: scale}
}

func (f factor) slice(start, length int) factor {
	f.offset, f.length = f.offset+start*f.stride, length
	return f
}

// withValues calls use with the factor's elements, rank per row.
func (f factor) withValues(use func(values []float32)) error {
	buffer := cache.NewBuffer(quant.F32.Bytes(f.length * f.rank))
	defer buffer.Release()
	values, read := quant.ViewAsFloats(buffer.Bytes), f.readInterleaved
	if f.stride == 1 {
		read = f.readTransposed
	}
	if err := read(values); err != nil {
		return err
	}
	use(values)
	return nil
}

func (f factor) readTransposed(dst []float32) error {
	buffer := cache.NewBuffer(quant.F32.Bytes(len(dst)))
	defer buffer.Release()
	stored, runLength := quant.ViewAsFloats(buffer.Bytes), f.length
	if f.rankStride == f.length {
		runLength = len(dst)
	}
	for start := 0; start < len(dst); start += runLength {
		if err := readValues(stored[start:][:runLength], f.tensor, f.offset+start/f.length*f.rankStride); err != nil {
			return err
		}
	}
	quant.Transpose(quant.ViewAsBytes(dst), buffer.Bytes, f.rank, f.length, quant.F32.Bytes(f.length), quant.F32.Bytes(1))
	for i := 0; i < len(dst) && f.scale != 1; i++ {
		dst[i] *= f.scale
	}
	return nil
}

func (f factor) readInterleaved(dst []float32) error {
	chunkRowCount := min(max(maxChunkValues/f.stride, 1), f.length)
	buffer := cache.NewBuffer(quant.F32.Bytes(chunkRowCount * f.stride))
	defer buffer.Release()
	for firstRow := 0; firstRow < f.length; firstRow += chunkRowCount {
		rowCount := min(chunkRowCount, f.length-firstRow)
		stored := quant.ViewAsFloats(buffer.Bytes)[:(rowCount-1)*f.stride+(f.rank-1)*f.rankStride+1]
		if err := readValues(stored, f.tensor, f.offset+firstRow*f.stride); err != nil {
			return err
		}
		for row := range rowCount {
			dstRow, storedRow := dst[(firstRow+row)*f.rank:][:f.rank], stored[row*f.stride:]
			for k := range dstRow {
				dstRow[k] = storedRow[k*f.rankStride] * f.scale
			}
		}
	}
	return nil
}

// readValues fills dst with the elements of a float tensor from an index.
func readValues(dst []float32, tensor *checkpoint.Tensor, start int) error {
	return checkpoint.NewFlatMatrix(tensor).ReadRows(start, len(dst), quant.F32, func(stored *quant.Band) error {
		return quant.DecodeFloats(dst, stored)
	})
}

// withPacked calls use with the factor as [quant.PackRightFactor] arranges it.
func (c *FactorCache) withPacked(f factor, use func(packed []float32)) error {
	fill := func(packed []byte) error {
		clear(packed) // Stale padding could be slow subnormals.
		return f.withValues(func(values []float32) { quant.PackRightFactor(quant.ViewAsFloats(packed), values, f.rank) })
	}
	return c.packed.Use(f, quant.F32.Bytes(quant.CountPackedValues(f.length, f.rank)), fill, func(packed []byte) { use(quant.ViewAsFloats(packed)) })
}
