package quant

import (
	"fmt"
	"testing"
)

func TestFactorsMultiplyDecodedValues(t *testing.T) {
	forEachKernelSet(t, func(t *testing.T, _ *kernels) {
		random := newSeededRand(1)
		for _, columnCount := range []int{1, 40, 64, 200, 4160} {
			const rowCount = 37
			floats := newF32Band(rowCount, columnCount, generateNormalFloats(random, rowCount*columnCount, 1))
			for _, stored := range []*Band{floats, mustConvert(t, floats, newEncoder(FullRange, E4M3, F32, 8, 32))} {
				for _, axes := range []struct{ hasColumns, hasRows bool }{{true, false}, {false, true}, {true, true}} {
					band, expected := *stored, decodeToFloats(t, stored)
					if axes.hasColumns {
						band.ColumnFactors = generateNormalFloats(random, columnCount, 4)
						for i := range expected {
							expected[i] *= band.ColumnFactors[i%columnCount]
						}
					}
					if axes.hasRows {
						band.RowFactors = generateNormalFloats(random, rowCount, 4)
						for i := range expected {
							expected[i] *= band.RowFactors[i/columnCount]
						}
					}
					label := fmt.Sprintf("%d columns of %v, %+v", columnCount, stored.Code, axes)
					requireFloats(t, label, decodeToFloats(t, &band), expected)
					if difference := Compare(newF32Band(rowCount, columnCount, expected), &band); difference.MaxAbsDiff != 0 {
						t.Errorf("%s: Compare reports a difference of %g", label, difference.MaxAbsDiff)
					}
				}
			}
		}
	})
}

func TestFactorsOfAnotherLengthAreRejected(t *testing.T) {
	band := newNormalBand(2, 8)
	band.RowFactors = []float32{1}
	if _, err := MaxAbs(band); err == nil {
		t.Error("1 row factor was accepted for 2 rows")
	}
}

func TestUseRowsYieldsTheRowsOfTheDecodedBand(t *testing.T) {
	const rowCount, columnCount = 21, 96
	random := newSeededRand(2)
	floats := newF32Band(rowCount, columnCount, generateNormalFloats(random, rowCount*columnCount, 1))
	scaled := mustConvert(t, floats, newEncoder(FullRange, E4M3, F32, 8, 32))
	scaled.RowFactors = generateNormalFloats(random, rowCount, 4)
	for _, band := range []*Band{floats, scaled} {
		expected := decodeToFloats(t, band)
		for firstRow := range rowCount - 2 {
			var actual []float32
			UseRows(band, firstRow, 3, func(values []float32) { actual = append(actual, values...) })
			requireFloats(t, fmt.Sprintf("%v from row %d", band.Code, firstRow), actual, expected[firstRow*columnCount:][:3*columnCount])
		}
	}
}
