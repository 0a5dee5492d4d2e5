package transform

import (
	"cmp"
	"slices"

	"qfs/cache"
	"qfs/internal/checkpoint"
	"qfs/quant"
)

// maxRowStride is the largest distance between two rows that one read still covers.
// Interleaved rows thus take one read, and no read is over twice the useful size.
const maxRowStride = 2

// IndexMap returns the index in the source of an index in the result.
type IndexMap func(index int) int

// SwapAxes returns the map that reads each consecutive [outerCount][innerCount][width]
// array of indices as [innerCount][outerCount][width].
func SwapAxes(outerCount, innerCount, width int) IndexMap {
	return func(index int) int {
		offset := index % (outerCount * innerCount * width)
		inner, outer := offset/width/outerCount, offset/width%outerCount
		return index - offset + (outer*innerCount+inner)*width + offset%width
	}
}

// SelectRows returns the matrix of rowCount rows whose row i is row getSourceRow(i)
// of source. It moves codes and scales without decoding them, so its bands have the
// format of source's, except that a block has one row.
func SelectRows(source checkpoint.Matrix, rowCount int, getSourceRow IndexMap) checkpoint.Matrix {
	return &rowSelection{derived{source}, rowCount, getSourceRow}
}

// PermuteRows is SelectRows for as many rows as source has.
func PermuteRows(source checkpoint.Matrix, getSourceRow IndexMap) checkpoint.Matrix {
	rowCount, _ := source.Shape()
	return SelectRows(source, rowCount, getSourceRow)
}

type rowSelection struct {
	derived
	rowCount     int
	getSourceRow IndexMap
}

// rowMove copies a row of the source to a row of the requested band.
type rowMove struct{ sourceRow, bandRow int }

// rowSpan is the moves that one read of the source serves, sorted by sourceRow.
type rowSpan []rowMove

func (s rowSpan) getRange() (firstRow, rowCount int) {
	return s[0].sourceRow, s[len(s)-1].sourceRow - s[0].sourceRow + 1
}

func (m *rowSelection) Shape() (rowCount, columnCount int) {
	_, columnCount = m.Matrix.Shape()
	return m.rowCount, columnCount
}

// GetRowSource implements [checkpoint.RowSelection].
func (m *rowSelection) GetRowSource() checkpoint.Matrix { return m.Matrix }

func (m *rowSelection) listSpans(firstRow, rowCount int) (spans []rowSpan) {
	moves := make([]rowMove, rowCount)
	for row := range moves {
		moves[row] = rowMove{m.getSourceRow(firstRow + row), row}
	}
	slices.SortFunc(moves, func(a, b rowMove) int { return cmp.Compare(a.sourceRow, b.sourceRow) })
	start := 0
	for end := 1; end <= rowCount; end++ {
		if end == rowCount || moves[end].sourceRow-moves[end-1].sourceRow > maxRowStride {
			spans, start = append(spans, moves[start:end]), end
		}
	}
	return spans
}

func (m *rowSelection) PrefetchRows(firstRow, rowCount int) {
	for _, span := range m.listSpans(firstRow, rowCount) {
		m.Matrix.PrefetchRows(span.getRange())
	}
}

func (m *rowSelection) ReadRows(firstRow, rowCount int, decodeElem quant.Elem, use func(*quant.Band) error) error {
	var gathered gatheredBand
	defer gathered.release()
	for _, span := range m.listSpans(firstRow, rowCount) {
		spanStart, spanRowCount := span.getRange()
		err := m.Matrix.ReadRows(spanStart, spanRowCount, decodeElem, func(src *quant.Band) error {
			if gathered.buffer == nil {
				gathered.allocate(src, rowCount)
			}
			for _, move := range span {
				gathered.copyRow(move.bandRow, src, move.sourceRow-spanStart)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return use(&gathered.Band)
}

// gatheredBand is a band in which each row has its own copy of its scales, so that
// rows from different blocks can be adjacent.
type gatheredBand struct {
	quant.Band
	buffer *cache.Buffer
	// These sizes are per row.
	codeBytes, scaleBytes, zeroPointBytes int
}

func (g *gatheredBand) allocate(template *quant.Band, rowCount int) {
	g.Band = quant.Band{Format: template.Format, Rows: rowCount, Cols: template.Cols, GlobalScale: template.GlobalScale}
	g.codeBytes = g.Code.Bytes(g.Cols)
	if g.Scale != quant.None {
		g.Block.Rows = 1
		_, blockColumnCount := g.Block.Grid(1, g.Cols)
		g.scaleBytes = g.Scale.Bytes(blockColumnCount)
		if template.ZeroPoints != nil {
			g.zeroPointBytes = blockColumnCount
		}
	}
	g.buffer = cache.NewBuffer(rowCount * (g.codeBytes + g.scaleBytes + g.zeroPointBytes))
	codeEnd, scaleEnd := rowCount*g.codeBytes, rowCount*(g.codeBytes+g.scaleBytes)
	g.Codes = g.buffer.Bytes[:codeEnd]
	if g.scaleBytes > 0 {
		g.Scales = g.buffer.Bytes[codeEnd:scaleEnd]
	}
	if g.zeroPointBytes > 0 {
		g.ZeroPoints = g.buffer.Bytes[scaleEnd:]
	}
}

func (g *gatheredBand) copyRow(row int, src *quant.Band, sourceRow int) {
	blockRow := 0
	if src.Block.Rows > 0 {
		blockRow = (src.RowOffset + sourceRow) / src.Block.Rows
	}
	copyItem(g.Codes, row, src.Codes, sourceRow, g.codeBytes)
	copyItem(g.Scales, row, src.Scales, blockRow, g.scaleBytes)
	copyItem(g.ZeroPoints, row, src.ZeroPoints, blockRow, g.zeroPointBytes)
}

func (g *gatheredBand) release() {
	if g.buffer != nil {
		g.buffer.Release()
	}
}

// copyItem copies between two arrays whose items have itemBytes bytes.
func copyItem(dst []byte, dstIndex int, src []byte, srcIndex, itemBytes int) {
	copy(dst[dstIndex*itemBytes:], src[srcIndex*itemBytes:][:itemBytes])
}
