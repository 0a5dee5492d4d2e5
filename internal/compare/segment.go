package compare

import (
	"io"
	"slices"

	"qfs/cache"
	"qfs/internal/checkpoint"
	"qfs/internal/progress"
	"qfs/quant"
	"qfs/source"
)

// Segment is some or all values of a tensor of A, and their location in a file of another format.
type Segment struct {
	// Name is that of [Tensor].
	Name string
	// Values are A's values, rearranged and offset as the other format requires.
	Values checkpoint.Matrix
	// Type is the encoding of the rows, which are contiguous in File from Offset.
	Type   quant.Elem
	File   io.ReaderAt
	Offset int64
}

// Segments compares the tensors of a with their segments in files of sizeB bytes.
// A tensor without a segment is listed in [Result.Omitted], and is no mismatch.
func Segments(a *checkpoint.Checkpoint, segments []Segment, sizeB int64, reporter progress.Reporter) (*Result, error) {
	sides, infos := listSides(a), storageInfoCache{}
	sidesByName := make(map[string]*side, len(sides))
	for i := range sides {
		sidesByName[sides[i].name] = &sides[i]
	}
	pairs := make([]*pair, len(segments))
	for i := range segments {
		segment := &segments[i]
		original := *sidesByName[segment.Name]
		info := infos.getStorageInfo(&original)
		original.matrix = segment.Values
		pairs[i] = &pair{
			Tensor: &Tensor{Name: segment.Name, A: info, B: StorageInfo{segment.Type.String(), info.Shape}}, isInTotal: true,
			a: &original, b: &side{matrix: segmentMatrix{segment.Values, segment}, format: quant.Format{Code: segment.Type}},
		}
		pairs[i].rowCount, pairs[i].columnCount = segment.Values.Shape()
	}
	result := &Result{SizeA: sumShardSizes(a), SizeB: sizeB}
	if err := result.measurePairs(pairs, reporter); err != nil {
		return nil, err
	}
	for _, segment := range segments {
		delete(sidesByName, segment.Name)
	}
	for name, s := range sidesByName {
		if !s.isActivationScale() && !s.tensor.IsCalibrationState {
			result.Omitted = append(result.Omitted, name)
		}
	}
	slices.Sort(result.Omitted)
	result.Tensors = mergeSegments(result.Tensors)
	result.rankTensors()
	return result, nil
}

// mergeSegments returns one tensor per name, with the sums of all its segments and
// the status of the worst one.
func mergeSegments(segments []*Tensor) (tensors []*Tensor) {
	slices.SortStableFunc(segments, compareBySeverity)
	tensorsByName := make(map[string]*Tensor, len(segments))
	for _, segment := range segments {
		if tensor := tensorsByName[segment.Name]; tensor == nil {
			tensorsByName[segment.Name], tensors = segment, append(tensors, segment)
		} else {
			tensor.Add(segment.Difference)
		}
	}
	return tensors
}

// segmentMatrix reads the stored side of a segment. The embedded matrix supplies its name and shape.
type segmentMatrix struct {
	checkpoint.Matrix
	segment *Segment
}

func (m segmentMatrix) getRange(firstRow, rowCount int) (offset int64, length int) {
	_, columnCount := m.Shape()
	rowBytes := m.segment.Type.Bytes(columnCount)
	return m.segment.Offset + int64(firstRow)*int64(rowBytes), rowCount * rowBytes
}

func (m segmentMatrix) ReadRows(firstRow, rowCount int, _ quant.Elem, use func(*quant.Band) error) error {
	offset, length := m.getRange(firstRow, rowCount)
	buffer := cache.NewBuffer(length)
	defer buffer.Release()
	if n, err := m.segment.File.ReadAt(buffer.Bytes[:length], offset); n < length {
		return err
	}
	_, columnCount := m.Shape()
	return use(quant.NewFloatBand(m.segment.Type, rowCount, columnCount, buffer.Bytes[:length]))
}

func (m segmentMatrix) PrefetchRows(firstRow, rowCount int) {
	offset, length := m.getRange(firstRow, rowCount)
	source.Prefetch(m.segment.File, offset, int64(length))
}

func (m segmentMatrix) StoredFormat() (checkpoint.StoredFormat, bool) {
	return checkpoint.StoredFormat{Format: quant.Format{Code: m.segment.Type}}, true
}
