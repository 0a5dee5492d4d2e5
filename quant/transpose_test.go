package quant

import (
	"fmt"
	"testing"
)

func TestTranspose(t *testing.T) {
	content := generateBytes(newSeededRand(1), 1<<20)
	srcBuffer, dstBuffer := newGuardedBuffer(t, len(content)), newGuardedBuffer(t, len(content))
	for _, elementBytes := range []int{1, 2, 4} {
		for _, rowCount := range []int{0, 1, 7, 8, 16, 31, 32, 33, 64, 129, 288} {
			for _, columnCount := range []int{0, 1, 3, 4, 8, 9, 32, 47, 136, 300} {
				stride := columnCount*elementBytes + (rowCount+columnCount)%3*5
				src, expected := srcBuffer.copyBytes(content[:max(0, (rowCount-1)*stride+columnCount*elementBytes)]), make([]byte, rowCount*columnCount*elementBytes)
				for i := range rowCount * columnCount {
					copy(expected[i*elementBytes:][:elementBytes], src[i%rowCount*stride+i/rowCount*elementBytes:])
				}
				for _, set := range allSets {
					actual := dstBuffer.copyBytes(newPoisonedBytes(len(expected)))
					withKernels(set, func() { Transpose(actual, src, rowCount, columnCount, stride, elementBytes) })
					requireBytes(t, fmt.Sprintf("%s, %d x %d of width %d", set.name, rowCount, columnCount, elementBytes), actual, expected)
				}
			}
		}
	}
}
