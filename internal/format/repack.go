package format

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	"qfs/cache"
	"qfs/quant"
)

// ErrScaleOutOfRange reports a stored scale that overflows or underflows the target's scale type.
var ErrScaleOutOfRange = errors.New("is outside the range of the view's scale type; --scale f32 preserves it")

// maxScaleRoundingError is the relative error of rounding a normal number to BF16.
const maxScaleRoundingError = 1.0 / 256

// RepackTile copies the codes and zero points of src to dst, and converts its scales to dst's scale type.
func RepackTile(dst, src *quant.Band) error {
	copy(dst.Codes, src.Codes)
	if err := copyZeroPoints(dst, src); err != nil {
		return err
	}
	if dst.Scale == src.Scale {
		copy(dst.Scales, src.Scales)
		return nil
	}
	scaleCount := len(src.Scales) / src.Scale.Bytes(1)
	scales := quant.NewFloatBand(src.Scale, 1, scaleCount, src.Scales)
	if dst.Scale == quant.F32 {
		return quant.Decode(dst.Scales, dst.Scale, scales)
	}
	floats := cache.NewBuffer(4 * scaleCount)
	defer floats.Release()
	if err := quant.Decode(floats.Bytes, quant.F32, scales); err != nil {
		return err
	}
	if dst.Scale != quant.E8M0 {
		return narrowScales(dst, floats.Bytes)
	}
	const minE8M0Bits, exponentMask = 0x00400000, 0x7f800000
	for i := range scaleCount {
		bits := binary.LittleEndian.Uint32(floats.Bytes[4*i:])
		if bits != minE8M0Bits && (bits&^exponentMask != 0 || bits == 0 || bits == exponentMask) {
			return fmt.Errorf("scale %v is not a power of two, although the config declares scale_fmt ue8m0", math.Float32frombits(bits))
		}
		dst.Scales[i] = byte(bits >> 23)
	}
	return nil
}

// narrowScales rounds float32 scales to dst's scale type, and checks that none saturates or underflows.
func narrowScales(dst *quant.Band, floats []byte) error {
	scaleCount := len(floats) / 4
	rounded := cache.NewBuffer(len(floats))
	defer rounded.Release()
	if err := quant.Decode(dst.Scales, dst.Scale, quant.NewFloatBand(quant.F32, 1, scaleCount, floats)); err != nil {
		return err
	}
	if err := quant.Decode(rounded.Bytes, quant.F32, quant.NewFloatBand(dst.Scale, 1, scaleCount, dst.Scales)); err != nil {
		return err
	}
	for offset := 0; offset < len(floats); offset += 4 {
		exact := float64(math.Float32frombits(binary.LittleEndian.Uint32(floats[offset:])))
		actual := float64(math.Float32frombits(binary.LittleEndian.Uint32(rounded.Bytes[offset:])))
		if math.Abs(actual-exact) > math.Abs(exact)*maxScaleRoundingError {
			return fmt.Errorf("scale %v %w", float32(exact), ErrScaleOutOfRange)
		}
	}
	return nil
}
