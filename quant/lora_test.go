package quant

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
)

func generateProduct(random *rand.Rand, rowCount, columnCount, rank int) (product LowRankProduct, columns []float32) {
	columns = generateNormalFloats(random, columnCount*rank, 1)
	product = LowRankProduct{rowCount, columnCount, rank, generateNormalFloats(random, rowCount*rank, 1), make([]float32, CountPackedValues(columnCount, rank))}
	PackRightFactor(product.PackedRight, columns, rank)
	return product, columns
}

func TestLowRankProductMatchesNaiveSums(t *testing.T) {
	forEachKernelSet(t, func(t *testing.T, _ *kernels) {
		buffers, random := [3]guardedBuffer{}, newSeededRand(17)
		for i := range buffers {
			buffers[i] = newGuardedBuffer(t, 1<<20)
		}
		for range 200 {
			// A rank of 600 splits the columns into several blocks.
			rowCount, columnCount, rank := 1+random.IntN(13), 1+random.IntN(130), []int{1, 2, 7, 16, 33, 600}[random.IntN(6)]
			stride := columnCount + random.IntN(3)
			product, columns := generateProduct(random, rowCount, columnCount, rank)
			initial := generateNormalFloats(random, (rowCount-1)*stride+columnCount, 1)
			expected := slices.Clone(initial)
			for row := range rowCount {
				for column := range columnCount {
					var sum float32
					for k := range rank {
						sum += float32(product.Left[row*rank+k] * columns[column*rank+k])
					}
					expected[row*stride+column] += sum
				}
			}
			actual := buffers[0].copyFloats(initial)
			product.Left, product.PackedRight = buffers[1].copyFloats(product.Left), buffers[2].copyFloats(product.PackedRight)
			product.AddTo(actual, stride)
			requireFloats(t, fmt.Sprintf("%d x %d, rank %d", rowCount, columnCount, rank), actual, expected)
		}
	})
}

func BenchmarkLowRankProduct(b *testing.B) {
	const rowCount, columnCount = 512, 2048
	for _, rank := range []int{16, 64, 256} {
		product, _ := generateProduct(newSeededRand(1), rowCount, columnCount, rank)
		values := make([]float32, rowCount*columnCount)
		b.Run(fmt.Sprint("rank", rank), func(b *testing.B) {
			for b.Loop() {
				product.AddTo(values, columnCount)
			}
			b.ReportMetric(float64(b.N*len(values)*rank)/float64(b.Elapsed()), "products/ns")
		})
	}
}
