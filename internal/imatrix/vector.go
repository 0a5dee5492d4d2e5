package imatrix

import (
	"encoding/binary"
	"math"

	"qfs/cache"
	"qfs/internal/transform"
)

// minTokenCount is the number of tokens below which an expert counts as having no data.
// The mean of fewer squared inputs has a relative standard error above one half.
const minTokenCount = 8

// Vector is the mean squared input of each column of one matrix, times some constant.
type Vector struct {
	file *File
	// The vector is the mean of rangeCount consecutive ranges of length values at offset.
	offset             int64
	length, rangeCount int
	// getColumn returns the column of an index within a range. It is nil if they are equal.
	getColumn transform.IndexMap
}

// Read returns finite values that are not negative, and not all zero.
func (v *Vector) Read() ([]float64, error) {
	values := make([]float64, v.length)
	for rangeIndex := range v.rangeCount {
		err := v.file.useRange(v.offset+4*int64(rangeIndex)*int64(v.length), v.length, func(data []byte) error {
			for index := range values {
				column := index
				if v.getColumn != nil {
					column = v.getColumn(index)
				}
				values[column] += float64(getFloat32(data, index))
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return values, nil
}

func getFloat32(data []byte, index int) float32 {
	return math.Float32frombits(binary.LittleEndian.Uint32(data[4*index:]))
}

// useRange calls use with valueCount float32 values, which are valid during the call.
func (f *File) useRange(offset int64, valueCount int, use func(data []byte) error) error {
	buffer := cache.NewBuffer(4 * valueCount)
	defer buffer.Release()
	if n, err := f.content.ReadAt(buffer.Bytes, offset); n < len(buffer.Bytes) {
		return err
	}
	return use(buffer.Bytes)
}

// scanRange returns the extremes of valueCount values, or an error if one is negative or not finite.
func (f *File) scanRange(e *entry, offset int64, valueCount int) (minimum, maximum float32, err error) {
	// Such floats have the same order as their bits.
	minBits, maxBits := uint32(math.MaxUint32), uint32(0)
	err = f.useRange(offset, valueCount, func(data []byte) error {
		for ; len(data) >= 4; data = data[4:] {
			valueBits := binary.LittleEndian.Uint32(data)
			minBits, maxBits = min(minBits, valueBits), max(maxBits, valueBits)
		}
		if maxBits > math.Float32bits(math.MaxFloat32) {
			return f.errorf("entry %s contains %g, which is not a sum of squares or a count; create the file again", e.name, math.Float32frombits(maxBits))
		}
		return nil
	})
	return math.Float32frombits(minBits), math.Float32frombits(maxBits), err
}

// splitEntry validates an entry, and returns its vectors of length values. A vector without data is nil.
func (f *File) splitEntry(e *entry, length int) ([]*Vector, error) {
	vectors := make([]*Vector, e.valueCount/int64(length))
	for index := range vectors {
		vector := &Vector{file: f, offset: e.offset + 4*int64(index)*int64(length), length: length, rangeCount: 1}
		minimum, maximum, err := f.scanRange(e, vector.offset, length)
		if err != nil {
			return nil, err
		}
		// The legacy format fills the vector of an unused expert with one value.
		hasData := minimum < maximum || maximum > 0 && len(vectors) == 1
		if e.countCount > 0 {
			tokenCount, _, err := f.scanRange(e, e.countsOffset+4*(int64(index)%e.countCount), 1)
			if err != nil {
				return nil, err
			}
			hasData = maximum > 0 && tokenCount >= minTokenCount
		}
		if hasData {
			vectors[index] = vector
		}
	}
	return vectors, nil
}
