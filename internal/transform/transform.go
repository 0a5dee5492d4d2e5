// Package transform derives matrices from other matrices. Each wrapper is a
// [checkpoint.Matrix] that reads its source lazily, so wrappers compose, and none
// depends on the source's encoding.
package transform

import (
	"qfs/cache"
	"qfs/internal/checkpoint"
	"qfs/quant"
)

// derived forwards every method that a wrapper does not define, except StoredFormat.
type derived struct{ checkpoint.Matrix }

// StoredFormat returns false, because no tensor stores the rows of a derived matrix.
func (derived) StoredFormat() (checkpoint.StoredFormat, bool) {
	return checkpoint.StoredFormat{}, false
}

// useValues calls use with the unscaled values of band. Those that must be decoded
// become decodeElem, and others keep their type.
func useValues(band *quant.Band, decodeElem quant.Elem, use func(*quant.Band) error) error {
	if band.Code == quant.F32 || band.Code == quant.F16 || band.Code == quant.BF16 {
		return use(band)
	}
	return useDecoded(band, decodeElem, use)
}

// useDecoded calls use with a copy of band's values, which use may modify.
func useDecoded(band *quant.Band, elem quant.Elem, use func(*quant.Band) error) error {
	buffer := cache.NewBuffer(elem.Bytes(band.Rows * band.Cols))
	defer buffer.Release()
	if err := quant.Decode(buffer.Bytes, elem, band); err != nil {
		return err
	}
	return use(quant.NewFloatBand(elem, band.Rows, band.Cols, buffer.Bytes))
}
