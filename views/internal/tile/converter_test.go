package tile

import (
	"math/rand/v2"
	"slices"
	"testing"

	"qfs/cache"
	"qfs/internal/checkpoint"
	"qfs/internal/format"
	"qfs/quant"
)

// shapeMatrix implements only Shape.
type shapeMatrix struct {
	checkpoint.Matrix
	columnCount int
}

func (m shapeMatrix) Shape() (rowCount, columnCount int) { return 1 << 16, m.columnCount }

func TestTileRowCountIsAPowerOfTwo(t *testing.T) {
	converter := NewConverter(Options{CodesCacheBytes: 1 << 20})
	encoder := quant.Encoder{Format: quant.Format{Code: quant.E4M3}}
	for columnCount, expected := range map[int]int{576: 1024, 1536: 512, 2048: 512, 4352: 128, 53248: 16, 3 << 20: 1} {
		if actual := converter.chooseTileRows(Conversion{Matrix: shapeMatrix{columnCount: columnCount}, Encoder: encoder}); actual != expected {
			t.Errorf("%d columns: got %d rows, expected %d", columnCount, actual, expected)
		}
	}
}

const smallTileCount, smallTileBytes, requestShiftBytes = 128, 8192, 2344

// assertTilesConvertOnce reads requests that each span two tiles, through a cache of 16 tiles.
func assertTilesConvertOnce(t *testing.T, requestIndices []int) {
	t.Helper()
	const columnCount, totalBytes = 256, smallTileCount * smallTileBytes
	target, err := format.NewTarget(format.FindScheme("fp8-dynamic"), format.Options{})
	if err != nil {
		t.Fatal(err)
	}
	target.Scale = quant.BF16
	converter := NewConverter(Options{CodesCacheBytes: 16 * cache.EntryCost(smallTileBytes), TileBytes: smallTileBytes})
	reader := converter.NewReader(NewConversion(openLocalMatrix(t, totalBytes/columnCount, columnCount), target), format.PartCodes)
	for _, index := range requestIndices {
		end := index*smallTileBytes + requestShiftBytes
		start := max(end-smallTileBytes, 0)
		if _, err := reader.ReadAt(make([]byte, min(end, totalBytes)-start), int64(start)); err != nil {
			t.Fatal(err)
		}
	}
	if actual := converter.Stats().TileCount; actual != smallTileCount {
		t.Errorf("converted %d tiles, expected %d", actual, smallTileCount)
	}
}

func TestPartlyReadTileOutlivesFullyReadOnes(t *testing.T) {
	var requestIndices []int
	for index := range smallTileCount {
		requestIndices = append(requestIndices, index+1)
	}
	assertTilesConvertOnce(t, append(requestIndices, 0))
}

func TestInterleavedReadersShareEachTile(t *testing.T) {
	const readerCount, maxLeadTiles = 8, 4
	random, nextIndices := rand.New(rand.NewPCG(1, 2)), make([]int, readerCount)
	var requestIndices []int
	for slices.Min(nextIndices) <= smallTileCount {
		if next := &nextIndices[random.IntN(readerCount)]; *next <= min(slices.Min(nextIndices)+maxLeadTiles, smallTileCount) {
			requestIndices = append(requestIndices, *next)
			*next++
		}
	}
	assertTilesConvertOnce(t, requestIndices)
}
