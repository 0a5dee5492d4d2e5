package quant

import (
	"math"
	"slices"
	"testing"
	"unsafe"
)

func TestGGMLRoundingKernelsMatchPortableKernels(t *testing.T) {
	buffers, random := newGuardedBuffers(t), newSeededRand(23)
	for _, shift := range []uint{4, 5} {
		for count := vectorStep; count <= 9*vectorStep; count += vectorStep {
			values := buffers[0].copyFloats(generateNormalFloats(random, count, 5))
			inverses := buffers[1].copyFloats(generateNormalFloats(random, count>>shift, 1))
			origins := buffers[2].copyFloats(generateNormalFloats(random, count>>shift, 2))
			check := func(name string, round func(set *kernels, codes []byte)) {
				expected := make([]byte, count)
				round(portable, expected)
				for _, set := range allSets[1:] {
					actual := buffers[3].copyBytes(newPoisonedBytes(count))
					round(set, actual)
					requireBytes(t, set.name+" "+name, actual, expected)
				}
			}
			inverses[0], values[0], values[1], values[2], values[3] = 1, belowHalf, -0.5, 2.5, -126.5
			check("roundSigned", func(set *kernels, codes []byte) { set.roundSigned(values, codes, inverses, shift) })
			inverses[0], inverses[1] = float32(math.Inf(1)), 0x1p28
			check("roundSymmetric", func(set *kernels, codes []byte) { set.roundSymmetric(values, codes, inverses, 8.5, 15) })
			check("roundUnsigned", func(set *kernels, codes []byte) { set.roundUnsigned(values, codes, inverses, origins, shift, 8.5, 31) })
		}
	}
}

func TestFindPeaksMatchesPortableKernel(t *testing.T) {
	input := slices.Concat(generateGGMLWeights(), generateGGMLEdgeCases())
	input[5], input[40] = getNaN(), float32(math.Inf(-1))
	values, guarded := newGuardedBuffer(t, 4*len(input)).copyFloats(input), newGuardedBuffer(t, len(input))
	expected := make([]float32, len(values)/ggmlBlockLength)
	portable.findPeaks(expected, values)
	for _, set := range allSets[1:] {
		actual := guarded.copyFloats(make([]float32, len(expected)))
		set.findPeaks(actual, values)
		requireFloats(t, set.name, actual, expected)
	}
}

func TestBlockPackersMatchPortableKernels(t *testing.T) {
	buffers, random := newGuardedBuffers(t), newSeededRand(24)
	for _, elem := range []Elem{Q4_0, Q5_0, Q5_1, Q8_0} {
		for blockCount := 1; blockCount <= batchLaneCount; blockCount++ {
			codes, scales := buffers[0].copyBytes(generateBytes(random, 32*blockCount)), buffers[1].copyBytes(generateBytes(random, 2*blockCount))
			for i := range codes {
				codes[i] >>= 8 - elem.Bits()
			}
			var expected []byte
			for _, set := range allSets {
				actual := buffers[2].copyBytes(newPoisonedBytes(elem.Bytes(len(codes))))
				pack := map[int]blockPacker{4: set.packFourBitBlocks, 5: set.packFiveBitBlocks, 8: set.packEightBitBlocks}[elem.Bits()]
				if pack(actual, codes, scales, elem.Bytes(ggmlBlockLength)); set == portable {
					expected = slices.Clone(actual)
				}
				requireBytes(t, set.name+" "+elem.String(), actual, expected)
			}
		}
	}
}

func TestInvertAboveMatchesPortableKernel(t *testing.T) {
	input := listEdgeCases(None)[:1<<17]
	for _, threshold := range []float32{0, 0x1p-128, 1} {
		requireMatchesPortable(t, "invertAbove", input, func(set *kernels, values []float32) { set.invertAbove(values, threshold) })
	}
}

func getBatchBytes(batch *ggmlBatch) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(batch)), unsafe.Sizeof(*batch))
}

// Compare the whole state, because a rounding difference rarely changes the selected grid.
func TestGGMLSearchKernelsMatchPortableKernels(t *testing.T) {
	guarded := newGuardedBuffer(t, int(unsafe.Sizeof(ggmlBatch{})))
	values := slices.Concat(generateGGMLWeights(), generateGGMLEdgeCases())
	for _, set := range allSets[1:] {
		check := func(name string, expected *ggmlBatch, run func(*kernels, *ggmlBatch)) {
			actual := guarded.copyBytes(getBatchBytes(expected))
			run(set, (*ggmlBatch)(unsafe.Pointer(&actual[0])))
			run(portable, expected)
			if !slices.Equal(actual, getBatchBytes(expected)) {
				requireBytes(t, set.name+" "+name, actual, getBatchBytes(expected))
			}
		}
		checked := *portable
		checked.findRanges = func(b *ggmlBatch) { check("findRanges", b, func(k *kernels, b *ggmlBatch) { k.findRanges(b) }) }
		checked.computeWeights = func(b *ggmlBatch, minWeight float32) {
			check("computeWeights", b, func(k *kernels, b *ggmlBatch) { k.computeWeights(b, minWeight) })
		}
		checked.sumWeights = func(b *ggmlBatch) { check("sumWeights", b, func(k *kernels, b *ggmlBatch) { k.sumWeights(b) }) }
		checked.fitScale = func(b *ggmlBatch, stretch float32) {
			check("fitScale", b, func(k *kernels, b *ggmlBatch) { k.fitScale(b, stretch) })
		}
		checked.fitGrid = func(b *ggmlBatch, stretch, phase float32) {
			check("fitGrid", b, func(k *kernels, b *ggmlBatch) { k.fitGrid(b, stretch, phase) })
		}
		checked.proposeGrid = func(b *ggmlBatch, scaleOffset float32) {
			check("proposeGrid", b, func(k *kernels, b *ggmlBatch) { k.proposeGrid(b, scaleOffset) })
		}
		checked.evaluateGrid = func(b *ggmlBatch) { check("evaluateGrid", b, func(k *kernels, b *ggmlBatch) { k.evaluateGrid(b) }) }
		withKernels(&checked, func() {
			for _, elem := range []Elem{Q4K, Q5K, Q6K} {
				mustConvert(t, newSuperBlockRows(values), NewGGMLEncoder(elem))
			}
			for _, elem := range ggmlImportanceElems {
				mustConvert(t, withGGMLImportance(newSuperBlockRows(values)), NewGGMLEncoder(elem))
			}
		})
	}
}
