package quant

import (
	"fmt"
	"slices"
	"testing"
)

func TestSuperBlockPackersMatchPortableKernels(t *testing.T) {
	buffers, random := newGuardedBuffers(t), newSeededRand(25)
	for _, elem := range []Elem{Q4K, Q5K, Q6K} {
		for blockCount := 1; blockCount <= 8; blockCount++ {
			codes := buffers[0].copyBytes(generateBytes(random, superBlockLength*blockCount))
			pack := func(set *kernels) []byte {
				blocks := buffers[1].copyBytes(newPoisonedBytes(elem.Bytes(len(codes))))
				if elem == Q6K {
					set.packSixBitCodes(blocks, codes, elem.Bytes(superBlockLength))
				} else {
					set.packSubBlockNibbles(blocks, codes, elem.Bytes(superBlockLength))
				}
				return slices.Clone(blocks)
			}
			for _, set := range allSets[1:] {
				requireBytes(t, set.name+" "+elem.String(), pack(set), pack(portable))
			}
		}
	}
}

func TestUnitAndPairwiseKernelsMatchPortableKernels(t *testing.T) {
	const count = 1 << 16
	operands := newGuardedBuffer(t, 4*count).copyFloats(listEdgeCases(None)[:count])
	input := generateNormalFloats(newSeededRand(26), count, 1)
	requireMatchesPortable(t, "subtract", input, func(set *kernels, values []float32) { set.subtract(values, operands) })
	requireMatchesPortable(t, "mergeSigns", input, func(set *kernels, values []float32) { set.mergeSigns(values, operands) })
	for groupCount, peakCode := range map[int]float32{8: 63, 16: q6KPeakScaleCode} {
		name := fmt.Sprintf("chooseUnits of %d", groupCount)
		requireMatchesPortable(t, name, input, func(set *kernels, units []float32) { set.chooseUnits(units, operands, groupCount, peakCode) })
		// These units are subnormal as F16, and the maximum is in any lane.
		scales := generateNormalFloats(newSeededRand(27), count, 0x1p-17)
		requireMatchesPortable(t, name, input, func(set *kernels, units []float32) { set.chooseUnits(units, scales, groupCount, peakCode) })
	}
}
