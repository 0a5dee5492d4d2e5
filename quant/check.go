package quant

import (
	"errors"
	"fmt"
)

// validate returns an error if the band cannot be decoded.
func (b *Band) validate() error {
	isCodeValid := b.Code != None && b.Code < elemCount || b.Code.IsGGMLBlock() && b.Scale == None
	if !isCodeValid || b.Scale >= elemCount || b.Scale.Bits() == 4 ||
		min(b.Block.Rows, b.Block.Cols) < 0 {
		return fmt.Errorf("no decoder for %+v", b.Format)
	}
	if min(b.Rows, b.Cols, b.RowOffset) < 0 {
		return fmt.Errorf("band Rows %d, Cols %d and RowOffset %d must not be negative", b.Rows, b.Cols, b.RowOffset)
	}
	if blockLength := b.Code.BlockLength(); b.Cols%blockLength != 0 {
		return fmt.Errorf("%d columns do not divide into %v blocks of %d", b.Cols, b.Code, blockLength)
	}
	if requiredBytes := b.Rows * b.Code.Bytes(b.Cols); len(b.Codes) < requiredBytes {
		return fmt.Errorf("%d x %d %v codes need %d bytes, got %d", b.Rows, b.Cols, b.Code, requiredBytes, len(b.Codes))
	}
	if err := b.validateFactors(); err != nil || b.Scale == None || b.Rows == 0 {
		return err
	}
	blockRowCount, blockColumnCount := b.Block.Grid(b.RowOffset+b.Rows, b.Cols)
	if requiredBytes := b.Scale.Bytes(blockRowCount * blockColumnCount); len(b.Scales) < requiredBytes {
		return fmt.Errorf("%d x %d %v scales need %d bytes, got %d", blockRowCount, blockColumnCount, b.Scale, requiredBytes, len(b.Scales))
	}
	if b.ZeroPoints != nil && len(b.ZeroPoints) < blockRowCount*blockColumnCount {
		return fmt.Errorf("%d x %d scales need as many zero points, got %d", blockRowCount, blockColumnCount, len(b.ZeroPoints))
	}
	return nil
}

func checkConversion(dst, src *Band, enc Encoder) error {
	switch {
	case !enc.isSupported():
		return fmt.Errorf("no encoder for %+v", enc)
	case dst.Format != enc.Format || dst.RowOffset != 0:
		return fmt.Errorf("dst must have the encoder's format %+v and RowOffset 0, got %+v and %d", enc.Format, dst.Format, dst.RowOffset)
	case dst.Rows != src.Rows || dst.Cols != src.Cols:
		return fmt.Errorf("cannot convert %d x %d weights into %d x %d", src.Rows, src.Cols, dst.Rows, dst.Cols)
	case enc.Code == GGMLMXFP4 && (!src.IsMXFP4() || src.ZeroPoints != nil):
		return fmt.Errorf("GGML's MXFP4 requires an MXFP4 source, got %+v", src.Format)
	case enc.Method == TwoLevel && (dst.GlobalScale <= 0 || !isFinite(dst.GlobalScale)):
		return fmt.Errorf("dst.GlobalScale must be a finite positive number, got %g", dst.GlobalScale)
	case enc.Method == Asymmetric && dst.ZeroPoints == nil && len(dst.Scales) > 0:
		return errors.New("dst.ZeroPoints must be allocated for the Asymmetric method")
	}
	return errors.Join(src.validate(), dst.validate(), src.validateImportance())
}

func (b *Band) validateImportance() error {
	if b.Importance != nil && len(b.Importance) != b.Cols {
		return fmt.Errorf("%d columns need as many importance values, got %d", b.Cols, len(b.Importance))
	}
	for column, value := range b.Importance {
		if value <= 0 || !isFinite(value) {
			return fmt.Errorf("importance must be a finite positive number, got %g for column %d", value, column)
		}
	}
	return nil
}

func isWideFloat(e Elem) bool { return e == F32 || e == F16 || e == BF16 }

func (e Encoder) isSupported() bool {
	if e.Method == Cast {
		return isWideFloat(e.Code) && e.Scale == None
	}
	if e.Method == GGML {
		return (isWideFloat(e.Code) || e.Code.IsGGMLBlock()) && e.Scale == None
	}
	if e.ModelElem != None && !isWideFloat(e.ModelElem) {
		return false
	}
	isSearchable := e.Method == TwoLevel || e.Code == Int4
	if e.Block.Rows == 0 && e.Block.Cols != 0 || e.Search && isSearchable && e.Block.Rows != 1 {
		return false
	}
	if e.Method == TwoLevel {
		return e.Code == E2M1 && e.Scale == E4M3 && e.Global == GlobalDivides
	}
	if e.Global != NoGlobal {
		return false
	}
	isScaleTypeValid := isWideFloat(e.Scale) || e.Scale == E8M0 && e.Pow2
	switch e.Method {
	case FullRange, SixRange:
		return e.Code == E4M3 && isScaleTypeValid
	case Reciprocal:
		return e.Code == E2M1 && isScaleTypeValid
	case StoredScale:
		return (e.Code == E4M3 || e.Code == Int8 || e.Code == Int4) && isWideFloat(e.Scale)
	case Asymmetric:
		return e.Code == Int4 && isWideFloat(e.Scale) && e.Block.Rows == 1
	case Microscale:
		return e.Code < elemCount && maxCodeExponent[e.Code] != 0 && e.Scale == E8M0
	default:
		return false
	}
}
