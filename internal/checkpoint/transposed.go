package checkpoint

import (
	"runtime"

	"golang.org/x/sync/errgroup"

	"qfs/cache"
	"qfs/quant"
)

const stripChunkBytes = 1 << 20

// transposedMatrix is a range of columns of one expert, presented as rows. A
// column is strided, so many adjacent columns are read and cached together as a strip.
type transposedMatrix struct {
	expertKey
	firstColumn, rowCount int
}

// expertKey identifies the decoded values of one expert.
type expertKey struct {
	storage *Storage
	// appended is nil, or has rows that follow those of storage.
	appended *Storage
	expert   int
	elem     quant.Elem
}

// stripKey identifies some columns of every row of an expert in the stack cache.
type stripKey struct {
	expertKey
	columns columnRange
}

// NewTransposedMatrix returns the transpose of a quantized module. If appended is
// not nil, its rows follow those of module, which has the same shape.
func NewTransposedMatrix(module, appended *Module) Matrix {
	matrix := &transposedMatrix{expertKey: expertKey{storage: module.Storage}, rowCount: module.ColumnCount}
	if appended != nil {
		matrix.appended = appended.Storage
	}
	return applyModulePatches(matrix, true, module, appended)
}

func (k expertKey) listStorages() []*Storage {
	if k.appended == nil {
		return []*Storage{k.storage}
	}
	return []*Storage{k.storage, k.appended}
}

func (m *transposedMatrix) Name() string { return m.storage.Codes.Name }

func (m *transposedMatrix) Shape() (rowCount, columnCount int) {
	columnCount = m.storage.rowCount
	if m.appended != nil {
		columnCount += m.appended.rowCount
	}
	return m.rowCount, columnCount
}

func (m *transposedMatrix) StoredFormat() (StoredFormat, bool) {
	return StoredFormat{Format: m.storage.Format}, true
}

func (m *transposedMatrix) Errorf(template string, args ...any) error {
	return m.storage.Codes.Errorf(template, args...)
}

// PrefetchRows fetches the whole expert when its first row is requested.
func (m *transposedMatrix) PrefetchRows(firstRow, _ int) {
	if m.firstColumn+firstRow == 0 {
		m.prefetchExpert()
	}
}

func (m *transposedMatrix) prefetchExpert() {
	for _, storage := range m.listStorages() {
		storage.prefetchRows(m.expert, 0, storage.rowCount)
	}
}

func (m *transposedMatrix) ReadRows(firstRow, rowCount int, decodeElem quant.Elem, use func(*quant.Band) error) error {
	if m.storage.Err != nil {
		return m.storage.Err
	}
	key := stripKey{expertKey: m.expertKey}
	if key.elem = decodeElem; !m.storage.IsQuantized() {
		key.elem = m.storage.Code
	}
	_, columnCount := m.Shape()
	elemBytes := key.elem.Bytes(1)
	rowBytes := columnCount * elemBytes
	stackCache := &m.storage.checkpoint.stackCache
	stripWidth := stackCache.chooseStripWidth(m.listStorages(), rowBytes)
	if firstRow == 0 && stripWidth < m.storage.columnCount {
		m.prefetchExpert() // Strided reads are too small for cold storage.
	}
	buffer := cache.NewBuffer(rowCount * rowBytes)
	defer buffer.Release()
	start, end := m.firstColumn+firstRow, m.firstColumn+firstRow+rowCount
	for column := start; column < end; column = key.columns.end {
		stripStart := column / stripWidth * stripWidth
		key.columns = columnRange{stripStart, min(stripStart+stripWidth, m.storage.columnCount)}
		partWidth := min(end, key.columns.end) - column
		err := stackCache.strips.UsePart(key, key.columns.length()*rowBytes, partWidth*rowBytes, key.decodeStrip, func(values []byte) {
			quant.Transpose(buffer.Bytes[(column-start)*rowBytes:], values[(column-stripStart)*elemBytes:],
				columnCount, partWidth, key.columns.length()*elemBytes, elemBytes)
		})
		if err != nil {
			return err
		}
	}
	return use(quant.NewFloatBand(key.elem, rowCount, columnCount, buffer.Bytes))
}

func newStripGroup() *errgroup.Group {
	group := &errgroup.Group{}
	group.SetLimit(min(2*runtime.GOMAXPROCS(0), 32))
	return group
}

// decodeStrip uses all cores, since every reader of the strip waits for it.
func (k stripKey) decodeStrip(dst []byte) error {
	rowBytes := k.elem.Bytes(k.columns.length())
	chunkRowCount := max(1, stripChunkBytes/rowBytes)
	group := newStripGroup()
	for _, storage := range k.listStorages() {
		for firstRow := 0; firstRow < storage.rowCount; firstRow += chunkRowCount {
			rowCount := min(chunkRowCount, storage.rowCount-firstRow)
			chunk := dst[:rowCount*rowBytes]
			dst = dst[len(chunk):]
			group.Go(func() (err error) {
				defer RecoverPanic(&err, storage.Codes.Errorf)
				if !storage.IsQuantized() {
					return storage.sliceCodes(storage.getCodeRange(k.expert, firstRow, rowCount), k.columns).readInto(chunk)
				}
				return storage.decodeRegion(chunk, k.elem, k.expert, firstRow, rowCount, k.columns)
			})
		}
	}
	return group.Wait()
}
