package quant

import "unsafe"

const (
	// panelWidth is the number of columns in a panel of a packed factor.
	panelWidth = 16
	// productRowCount is the number of rows whose sums a vector kernel keeps in registers.
	productRowCount = 4
	// panelBlockBytes keeps the panels that consecutive rows reuse in the L2 cache.
	panelBlockBytes = 128 << 10
)

// A productKernel is addProduct for productRowCount rows and all columns of panels.
type productKernel func(values []float32, stride int, left, panels []float32, rank int)

// LowRankProduct is a matrix as the product of two thin factors.
type LowRankProduct struct {
	RowCount, ColumnCount, Rank int
	// Left has RowCount rows of Rank values.
	Left []float32
	// PackedRight comes from [PackRightFactor].
	PackedRight []float32
}

// CountPackedValues returns the length of a packed right factor.
func CountPackedValues(columnCount, rank int) int {
	return roundUpToMultiple(columnCount, panelWidth) * rank
}

// PackRightFactor arranges columns, which has rank consecutive values per column, so that
// a kernel reads it sequentially. The padding of the last panel is left unchanged.
func PackRightFactor(packed, columns []float32, rank int) {
	for start := 0; start < len(columns); start += panelWidth * rank {
		columnCount := min(panelWidth, (len(columns)-start)/rank)
		activeKernels.transpose(ViewAsBytes(packed[start:]), ViewAsBytes(columns[start:]), columnCount, rank, 4*panelWidth, 4*rank, 4)
	}
}

// AddTo adds the product to values, whose rows start stride values apart. Each element is
// summed from zero in the order of the rank, with every product and sum rounded to float32.
func (p LowRankProduct) AddTo(values []float32, stride int) {
	kernel := activeKernels.addProduct
	blockWidth := max(panelBlockBytes/(4*p.Rank*panelWidth), 1) * panelWidth
	for start := 0; start < p.ColumnCount; start += blockWidth {
		width, panels := min(blockWidth, p.ColumnCount-start), p.PackedRight[start*p.Rank:]
		for row := 0; row < p.RowCount; row += productRowCount {
			rowCount, left, rows := min(productRowCount, p.RowCount-row), p.Left[row*p.Rank:], values[row*stride+start:]
			vectorWidth := width &^ (panelWidth - 1)
			switch {
			case kernel == nil || vectorWidth == 0:
				vectorWidth = 0
			case rowCount == productRowCount:
				kernel(rows[:(rowCount-1)*stride+vectorWidth], stride, left[:rowCount*p.Rank], panels[:vectorWidth*p.Rank], p.Rank)
			default:
				kernel.addPadded(rows, stride, left[:rowCount*p.Rank], panels[:vectorWidth*p.Rank], p.Rank)
			}
			if vectorWidth < width {
				addProduct(rows[vectorWidth:], stride, left[:rowCount*p.Rank], panels[vectorWidth*p.Rank:], p.Rank, width-vectorWidth)
			}
		}
	}
}

// addPadded runs the kernel on fewer than productRowCount rows, through a padded copy.
func (kernel productKernel) addPadded(values []float32, stride int, left, panels []float32, rank int) {
	scratch := acquireWorkspace()
	defer scratch.release()
	rowCount, width := len(left)/rank, len(panels)/rank
	paddedValues, paddedLeft := scratch.source.values.getZeroedSlice(productRowCount*width), scratch.secondSource.values.getZeroedSlice(productRowCount*rank)
	copy(paddedLeft, left)
	for row := range rowCount {
		copy(paddedValues[row*width:][:width], values[row*stride:])
	}
	kernel(paddedValues, width, paddedLeft, panels, rank)
	for row := range rowCount {
		copy(values[row*stride:][:width], paddedValues[row*width:])
	}
}

func addProduct(values []float32, stride int, left, panels []float32, rank, columnCount int) {
	for row := range len(left) / rank {
		for start := 0; start < columnCount; start += panelWidth / 2 {
			// Local variables stay in registers, and an array would not.
			var s0, s1, s2, s3, s4, s5, s6, s7 float32
			offset := start/panelWidth*panelWidth*rank + start%panelWidth
			for k, factor := range left[row*rank:][:rank] {
				// The conversions prevent fused multiply-adds, which round differently.
				right := (*[panelWidth / 2]float32)(panels[offset+k*panelWidth:])
				s0, s1, s2, s3 = s0+float32(factor*right[0]), s1+float32(factor*right[1]), s2+float32(factor*right[2]), s3+float32(factor*right[3])
				s4, s5, s6, s7 = s4+float32(factor*right[4]), s5+float32(factor*right[5]), s6+float32(factor*right[6]), s7+float32(factor*right[7])
			}
			sums := [...]float32{s0, s1, s2, s3, s4, s5, s6, s7}
			for i, sum := range sums[:min(len(sums), columnCount-start)] {
				values[row*stride+start+i] += sum
			}
		}
	}
}

// DecodeFloats is [Decode] to float32. It writes unscaled floats to dst without a copy in between.
func DecodeFloats(dst []float32, src *Band) error {
	if !isWideFloat(src.Code) || src.Scale != None || src.ColumnFactors != nil || src.RowFactors != nil {
		return Decode(ViewAsBytes(dst), F32, src)
	}
	if err := src.validate(); err != nil {
		return err
	}
	activeKernels.decode[src.Code](dst[:src.Rows*src.Cols], src.Codes, unitScale, singleRunShift)
	return nil
}

// DecodeValues is [DecodeFloats] into a new slice.
func DecodeValues(src *Band) ([]float32, error) {
	values := make([]float32, src.Rows*src.Cols)
	return values, DecodeFloats(values, src)
}

// ViewAsBytes returns the memory of values, which are F32 codes on every supported CPU.
func ViewAsBytes(values []float32) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), 4*len(values))
}

// ViewAsFloats is the inverse of [ViewAsBytes]. data must start at a multiple of 4 bytes.
func ViewAsFloats(data []byte) []float32 {
	return unsafe.Slice((*float32)(unsafe.Pointer(unsafe.SliceData(data))), len(data)/4)
}
