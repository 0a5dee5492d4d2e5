package compare

import (
	"cmp"
	"slices"
	"strings"

	"qfs/internal/checkpoint"
	"qfs/internal/format"
	"qfs/quant"
	"qfs/tensorcodec"
)

const weightSuffix = ".weight"

// side is a tensor as stored in one checkpoint: a module or a standalone tensor.
type side struct {
	name   string
	module *checkpoint.Module
	tensor *checkpoint.Tensor
	// matrix is nil for the dtypes that package quant does not decode.
	matrix checkpoint.Matrix
	format quant.Format
}

// pair is the two sides of a name, either of which may be nil.
type pair struct {
	*Tensor
	a, b *side
	// rowCount and columnCount are the shape in which both sides are read. rowCount is 0
	// if they cannot be compared.
	rowCount, columnCount int
	// isInTotal is false for indices and activation scales, whose norm would dominate
	// that of the weights.
	isInTotal bool
	worstBand bandDifference
	// bulk is nil unless A has dominant values.
	bulk *bulkDifference
}

// matchTensors pairs tensors by name and returns the pairs in name order.
func matchTensors(a, b *checkpoint.Checkpoint) ([]*pair, error) {
	left, right := listSides(a), listSides(b)
	pairs := make([]*pair, 0, max(len(left), len(right)))
	infos := storageInfoCache{}
	for len(left)+len(right) > 0 {
		p := &pair{Tensor: &Tensor{}}
		if len(right) == 0 || len(left) > 0 && left[0].name <= right[0].name {
			p.a, left = &left[0], left[1:]
			p.Name, p.A = p.a.name, infos.getStorageInfo(p.a)
		}
		if len(right) > 0 && (p.a == nil || right[0].name == p.Name) {
			p.b, right = &right[0], right[1:]
			p.Name, p.B = cmp.Or(p.Name, p.b.name), infos.getStorageInfo(p.b)
		}
		switch {
		case p.a == nil && p.b.isActivationScale(), p.b == nil && p.a.isActivationScale():
			// Whether activation scales exist depends on the encoding, so this is no mismatch.
			continue
		case p.a == nil:
			// A result must not keep B's headers alive while the next B is compared.
			p.Name, p.Status = strings.Clone(p.Name), OnlyInB
		case p.b == nil:
			p.Status = OnlyInA
		case !slices.Equal(p.A.Shape, p.B.Shape):
			p.Status = ShapeMismatch
		case p.a.tensor.DType != p.b.tensor.DType && (isOpaqueDType(p.a.tensor.DType) || isOpaqueDType(p.b.tensor.DType)):
			p.Status = Incomparable
		default:
			if err := p.chooseReadShape(); err != nil {
				return nil, err
			}
		}
		pairs = append(pairs, p)
	}
	return pairs, nil
}

func listSides(c *checkpoint.Checkpoint) []side {
	sides := make([]side, 0, len(c.Modules))
	for _, module := range c.Modules {
		sides = append(sides, side{name: module.Name + weightSuffix, module: module, tensor: module.Codes, matrix: module.Matrix, format: module.Format})
	}
	for _, tensor := range c.Tensors {
		if standalone := (side{name: tensor.Name, tensor: tensor}); tensor.Storage() == nil || standalone.isActivationScale() {
			standalone.flatten()
			sides = append(sides, standalone)
		}
	}
	slices.SortStableFunc(sides, func(a, b side) int { return strings.Compare(a.name, b.name) })
	return sides
}

func (s *side) isActivationScale() bool {
	storage := s.tensor.Storage()
	return storage != nil && slices.Contains(storage.ActivationScales, s.tensor)
}

// flatten makes a float tensor readable as a single-column matrix.
func (s *side) flatten() {
	if elem := format.ToFloatElem(s.tensor.DType); elem != quant.None {
		s.matrix, s.format = checkpoint.NewFlatMatrix(s.tensor), quant.Format{Code: elem}
	}
}

// storageInfoCache lets all modules of one format and shape share a [StorageInfo].
type storageInfoCache map[storageKey]StorageInfo

type storageKey struct {
	format                quant.Format
	rowCount, columnCount int
}

func (c storageInfoCache) getStorageInfo(s *side) StorageInfo {
	if s.module == nil {
		return StorageInfo{s.tensor.DType.String(), slices.Clone(s.tensor.Shape)}
	}
	key := storageKey{s.module.Format, s.module.RowCount, s.module.ColumnCount}
	info, ok := c[key]
	if !ok {
		info = StorageInfo{format.Describe(key.format), []int64{int64(key.rowCount), int64(key.columnCount)}}
		c[key] = info
	}
	return info
}

// chooseReadShape sets the rowCount and columnCount in which both sides are read.
func (p *pair) chooseReadShape() error {
	p.rowCount, p.columnCount = countValues(p.a.tensor), 1
	p.isInTotal = p.a.isFloat() && p.b.isFloat() && !p.a.isActivationScale()
	if p.a.module == nil && p.b.module == nil {
		return nil
	}
	p.rowCount, p.columnCount = int(p.A.Shape[0]), int(p.A.Shape[1])
	if p.columnCount <= format.MaxRowLength {
		return nil
	}
	for _, s := range []*side{p.a, p.b} {
		if s.module != nil && (s.module.IsQuantized() || s.module.Stack != nil) {
			return s.tensor.Errorf("row length %d is over the limit of %d weights", p.columnCount, format.MaxRowLength)
		}
		s.flatten()
	}
	p.rowCount, p.columnCount = p.rowCount*p.columnCount, 1
	return nil
}

func (s *side) isQuantized() bool {
	return s.module != nil && s.module.IsQuantized() || s.format.Code.IsGGMLBlock()
}

func (s *side) isFloat() bool {
	return s.matrix != nil || s.tensor.DType == tensorcodec.F64 || s.tensor.DType == tensorcodec.C64
}

// countBytes returns the size of rowCount rows on both sides, excluding scales.
func (p *pair) countBytes(rowCount int) int64 {
	var bits int
	for _, s := range []*side{p.a, p.b} {
		if s.matrix != nil {
			bits += s.format.Code.Bits()
		} else {
			bits += getReadDType(s.tensor.DType).Bits()
		}
	}
	return int64(rowCount) * int64(p.columnCount) * int64(bits) / 8
}
