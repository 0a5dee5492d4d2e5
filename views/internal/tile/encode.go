package tile

import (
	"errors"

	"qfs/cache"
	"qfs/internal/format"
	"qfs/quant"
)

// encodeTile converts a tile's source rows to its codes and its scales entry. A nil output is discarded.
func (c *Converter) encodeTile(t tile, groupScale globalScale, codes, scalesEntry []byte) error {
	if codes == nil {
		discarded := cache.NewBuffer(t.getSize(format.PartCodes))
		defer discarded.Release()
		codes = discarded.Bytes
	}
	if size := t.getScalesEntrySize(); scalesEntry == nil && size > 0 {
		discarded := cache.NewBuffer(size)
		defer discarded.Release()
		scalesEntry = discarded.Bytes
	}
	scaleBytes := t.getSize(format.PartScales)
	_, columnCount := t.Matrix.Shape()
	dst := &quant.Band{Format: t.Encoder.Format, Rows: t.rowCount, Cols: columnCount, Codes: codes, Scales: scalesEntry[:scaleBytes], GlobalScale: groupScale.value}
	if t.Encoder.Method != quant.Asymmetric {
		return c.fillBands(t, dst, groupScale)
	}
	unpacked := cache.NewBuffer(scaleBytes / t.Encoder.Scale.Bytes(1))
	defer unpacked.Release()
	dst.ZeroPoints = unpacked.Bytes
	if err := c.fillBands(t, dst, groupScale); err != nil {
		return err
	}
	format.PackZeroPoints(scalesEntry[scaleBytes:], dst)
	return nil
}

func (c *Converter) fillBands(t tile, dst *quant.Band, groupScale globalScale) error {
	bandRowCount := t.chooseBandRows(groupScale)
	for row := 0; row < t.rowCount; row += bandRowCount {
		band := tile{t.Conversion, t.firstRow + row, min(bandRowCount, t.rowCount-row)}
		if err := c.readSource(band, func(src *quant.Band) error { return t.fillBand(sliceRows(dst, row, band.rowCount), src, groupScale) }); err != nil {
			return err
		}
	}
	return nil
}

func (t tile) fillBand(dst, src *quant.Band, groupScale globalScale) error {
	if t.IsRepack || groupScale.isRepack {
		// Encoding selects values that the target can represent, but one tile cannot select a tensor-wide scale.
		err := format.RepackTile(dst, src)
		if isOutOfRange := errors.Is(err, format.ErrScaleOutOfRange) || errors.Is(err, format.ErrZeroPointOutOfRange); !isOutOfRange || t.Encoder.NeedsTensorMax() {
			return err
		}
	}
	return t.Scheme.EncodeTile(dst, src, t.Encoder, groupScale.maxAbs)
}
