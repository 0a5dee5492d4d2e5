package transform_test

import (
	"encoding/binary"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"qfs/internal/checkpoint"
	"qfs/internal/transform"
	"qfs/quant"
)

// memoryMatrix yields the bands that a checkpoint would for its format.
type memoryMatrix struct {
	checkpoint.Matrix
	quant.Band
	err                                  error
	readCount, readRowCount, maxBandRows int
	prefetchedRows                       []int
}

func (m *memoryMatrix) Shape() (rowCount, columnCount int) { return m.Rows, m.Cols }

func (m *memoryMatrix) PrefetchRows(firstRow, rowCount int) {
	for row := range rowCount {
		m.prefetchedRows = append(m.prefetchedRows, firstRow+row)
	}
}

func (m *memoryMatrix) ReadRows(firstRow, rowCount int, _ quant.Elem, use func(*quant.Band) error) error {
	if m.err != nil {
		return m.err
	}
	m.readCount, m.readRowCount, m.maxBandRows = m.readCount+1, m.readRowCount+rowCount, max(m.maxBandRows, rowCount)
	band, rowBytes := m.Band, m.Code.Bytes(m.Cols)
	band.Rows, band.Codes = rowCount, m.Codes[firstRow*rowBytes:(firstRow+rowCount)*rowBytes]
	if m.Scale != quant.None && m.Block.Rows > 0 {
		end, blockColumnCount := m.Block.Grid(firstRow+rowCount, m.Cols)
		start := firstRow / m.Block.Rows
		band.RowOffset = firstRow % m.Block.Rows
		band.Scales = m.Scales[m.Scale.Bytes(start*blockColumnCount):m.Scale.Bytes(end*blockColumnCount)]
		if m.ZeroPoints != nil {
			band.ZeroPoints = m.ZeroPoints[start*blockColumnCount : end*blockColumnCount]
		}
	}
	return use(&band)
}

var mxfp4 = quant.Format{Code: quant.E2M1, Scale: quant.E8M0, Block: quant.Block{Rows: 1, Cols: 32}}

var formats = []quant.Format{
	{Code: quant.F32}, {Code: quant.F16}, {Code: quant.BF16}, {Code: quant.E4M3}, mxfp4,
	{Code: quant.E4M3, Scale: quant.F32},
	{Code: quant.E4M3, Scale: quant.BF16, Block: quant.Block{Rows: 1}},
	{Code: quant.E4M3, Scale: quant.F32, Block: quant.Block{Rows: 5, Cols: 48}},
	{Code: quant.E5M2, Scale: quant.E8M0, Block: quant.Block{Rows: 16, Cols: 16}},
	{Code: quant.E2M1, Scale: quant.E4M3, Block: quant.Block{Rows: 1, Cols: 16}, Global: quant.GlobalDivides},
	{Code: quant.Int4, Scale: quant.F16, Block: quant.Block{Rows: 1, Cols: 32}},
	{Code: quant.Int8, Scale: quant.F32, Block: quant.Block{Rows: 3, Cols: 32}},
}

func newMatrix(random *rand.Rand, format quant.Format, rowCount, columnCount int) *memoryMatrix {
	generate := func(byteCount int) []byte {
		data := make([]byte, byteCount)
		for index := range data {
			data[index] = byte(random.Uint32()) &^ 0x40 // The cleared bit keeps every type finite.
		}
		return data
	}
	band := quant.Band{Format: format, Rows: rowCount, Cols: columnCount, GlobalScale: 3, Codes: generate(rowCount * format.Code.Bytes(columnCount))}
	if blockRowCount, blockColumnCount := format.Block.Grid(rowCount, columnCount); format.Scale != quant.None {
		band.Scales = generate(format.Scale.Bytes(blockRowCount * blockColumnCount))
		if (format.Code == quant.Int4 || format.Code == quant.Int8) && random.IntN(2) == 0 {
			band.ZeroPoints = generate(blockRowCount * blockColumnCount)
		}
	}
	return &memoryMatrix{Band: band}
}

func readValues(t *testing.T, matrix checkpoint.Matrix, firstRow, rowCount int) [][]float32 {
	t.Helper()
	_, columnCount := matrix.Shape()
	data := make([]byte, 4*rowCount*columnCount)
	if err := matrix.ReadRows(firstRow, rowCount, quant.F32, func(band *quant.Band) error { return quant.Decode(data, quant.F32, band) }); err != nil {
		t.Fatal(err)
	}
	return tabulate(rowCount, columnCount, func(row, column int) float32 {
		return math.Float32frombits(binary.LittleEndian.Uint32(data[4*(row*columnCount+column):]))
	})
}

func tabulate(rowCount, columnCount int, getValue func(row, column int) float32) [][]float32 {
	values := make([][]float32, rowCount)
	for row := range values {
		for column := range columnCount {
			values[row] = append(values[row], getValue(row, column))
		}
	}
	return values
}

// applyRandomTransform applies the same transform to matrix and, naively, to its values.
func applyRandomTransform(random *rand.Rand, matrix checkpoint.Matrix, values [][]float32) (checkpoint.Matrix, [][]float32) {
	rowCount, columnCount := len(values), len(values[0])
	switch random.IntN(4) {
	case 0:
		rows := make([]int, 1+random.IntN(rowCount+3))
		for index := range rows {
			rows[index] = random.IntN(rowCount)
		}
		return transform.SelectRows(matrix, len(rows), func(row int) int { return rows[row] }),
			tabulate(len(rows), columnCount, func(row, column int) float32 { return values[rows[row]][column] })
	case 1:
		width := 1 + random.IntN(columnCount)
		for columnCount%width != 0 {
			width--
		}
		groups := random.Perm(columnCount / width)
		return transform.PermuteColumns(matrix, width, func(group int) int { return groups[group] }),
			tabulate(rowCount, columnCount, func(row, column int) float32 { return values[row][groups[column/width]*width+column%width] })
	case 2:
		return transform.Transpose(matrix), tabulate(columnCount, rowCount, func(row, column int) float32 { return values[column][row] })
	}
	return transform.MapValues(matrix, func(value float32) float32 { return -value / 3 }),
		tabulate(rowCount, columnCount, func(row, column int) float32 { return -values[row][column] / 3 })
}

func TestComposedTransformsMatchNaiveCode(t *testing.T) {
	for seed := range uint64(1000) {
		random := rand.New(rand.NewPCG(seed, 0))
		source := newMatrix(random, formats[random.IntN(len(formats))], 1+random.IntN(40), 32*(1+random.IntN(3)))
		matrix, expected := checkpoint.Matrix(source), readValues(t, source, 0, source.Rows)
		for range 1 + random.IntN(3) {
			matrix, expected = applyRandomTransform(random, matrix, expected)
		}
		if rowCount, columnCount := matrix.Shape(); rowCount != len(expected) || columnCount != len(expected[0]) {
			t.Fatalf("seed %d: shape [%d %d], expected [%d %d]", seed, rowCount, columnCount, len(expected), len(expected[0]))
		}
		if _, ok := matrix.StoredFormat(); ok {
			t.Fatalf("seed %d: StoredFormat permits copying the source's bytes", seed)
		}
		firstRow := random.IntN(len(expected))
		rowCount := 1 + random.IntN(len(expected)-firstRow)
		if !slices.EqualFunc(readValues(t, matrix, firstRow, rowCount), expected[firstRow:firstRow+rowCount], slices.Equal) {
			t.Fatalf("seed %d: %d rows from %d differ for a source in %+v", seed, rowCount, firstRow, source.Format)
		}
		source.err = errors.New("read failed")
		if err := matrix.ReadRows(firstRow, rowCount, quant.F32, nil); !errors.Is(err, source.err) {
			t.Fatalf("seed %d: error %v, expected the source's", seed, err)
		}
	}
}

func TestTransposeReadsLargeSourceInChunks(t *testing.T) {
	source := newMatrix(rand.New(rand.NewPCG(1, 0)), mxfp4, 700, 1024)
	actual := readValues(t, transform.Transpose(source), 37, 5)
	if source.maxBandRows >= source.Rows/2 {
		t.Errorf("read %d of %d rows at once", source.maxBandRows, source.Rows)
	}
	values := readValues(t, source, 0, source.Rows)
	if !slices.EqualFunc(actual, tabulate(5, source.Rows, func(row, column int) float32 { return values[column][37+row] }), slices.Equal) {
		t.Error("the values differ from the naive transpose")
	}
}

func TestSelectRowsReadsOnlyNearbyRows(t *testing.T) {
	source := newMatrix(rand.New(rand.NewPCG(1, 0)), mxfp4, 1000, 32)
	// Two interleaved ranges, 500 rows apart.
	matrix := transform.SelectRows(source, 20, func(row int) int { return row%2*500 + row/2*2 })
	matrix.PrefetchRows(0, 4)
	if expected := []int{0, 1, 2, 500, 501, 502}; !slices.Equal(source.prefetchedRows, expected) {
		t.Errorf("prefetched rows %v, expected %v", source.prefetchedRows, expected)
	}
	err := matrix.ReadRows(0, 20, quant.F32, func(band *quant.Band) error {
		if band.Format != mxfp4 {
			t.Errorf("format %+v, expected the source's codes", band.Format)
		}
		return nil
	})
	if err != nil || source.readCount != 2 || source.readRowCount != 38 {
		t.Errorf("%d reads of %d rows with error %v, expected 2 reads of 38 rows", source.readCount, source.readRowCount, err)
	}
}

func TestSwapAxes(t *testing.T) {
	getSourceIndex := transform.SwapAxes(2, 3, 2)
	for index, expected := range []int{0, 1, 6, 7, 2, 3, 8, 9, 4, 5, 10, 11, 12, 13, 18} {
		if actual := getSourceIndex(index); actual != expected {
			t.Errorf("index %d maps to %d, expected %d", index, actual, expected)
		}
	}
}
