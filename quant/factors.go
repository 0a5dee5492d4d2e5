package quant

import "fmt"

// UsesImportance reports whether [Band.Importance] affects the encoder's output.
func (e Encoder) UsesImportance() bool {
	switch e.Code {
	case Int4, Q4_0, Q4_1, Q5_0, Q5_1, Q4K, Q5K, Q6K:
		return true
	case E2M1:
		return e.Method == TwoLevel || e.Method == Microscale
	default:
		return false
	}
}

func (b *Band) hasFactors() bool { return b.ColumnFactors != nil || b.RowFactors != nil }

func (b *Band) validateFactors() error {
	if b.ColumnFactors != nil && len(b.ColumnFactors) != b.Cols || b.RowFactors != nil && len(b.RowFactors) != b.Rows {
		return fmt.Errorf("a band of %d x %d has %d RowFactors and %d ColumnFactors", b.Rows, b.Cols, len(b.RowFactors), len(b.ColumnFactors))
	}
	return nil
}

// read decodes up to count values from index start. The result is valid until the
// next read. Whole rows are always a valid range.
func (d *decoder) read(start, count int) []float32 {
	values, band := d.readStored(start, count), &d.band
	if !band.hasFactors() {
		return values
	}
	// The values are still in the L1 cache, so a scaled copy of the band would cost far more.
	for offset := 0; offset < len(values); offset += band.Cols {
		rowValues, rowFactor := values[offset:][:band.Cols], float32(1)
		if band.RowFactors != nil {
			rowFactor = band.RowFactors[(start+offset)/band.Cols]
		}
		if band.ColumnFactors != nil {
			d.kernels.applyFactors(rowValues, band.ColumnFactors, rowFactor)
			continue
		}
		vectorizedCount := band.Cols &^ (vectorStep - 1)
		d.kernels.multiply(rowValues[:vectorizedCount], rowFactor)
		multiply(rowValues[vectorizedCount:], rowFactor)
	}
	return values
}

// applyFactors replaces each value with (value x columnFactor) x rowFactor.
func applyFactors(values, columnFactors []float32, rowFactor float32) {
	for i, factor := range columnFactors[:len(values)] {
		values[i] = values[i] * factor * rowFactor
	}
}
