package checkpoint

import (
	"qfs/internal/format"
	"qfs/quant"
)

// Matrix is a 2-D weight that is read lazily. Its methods are safe for concurrent
// use. It is used as a cache key, so it must be comparable, and equal values must
// give equal rows.
type Matrix interface {
	// Name returns the name of the tensor that stores the weight.
	Name() string
	Shape() (rowCount, columnCount int)
	// ReadRows calls use with a band that is valid only during the call. A matrix
	// that must decode quantized weights yields elements of type decodeElem.
	ReadRows(firstRow, rowCount int, decodeElem quant.Elem, use func(*quant.Band) error) error
	// PrefetchRows starts fetching rows that will be read soon.
	PrefetchRows(firstRow, rowCount int)
	// StoredFormat returns false if the values differ from those in the source's
	// tensors. That disables every copy, repack, clone and hard link of the weight.
	StoredFormat() (StoredFormat, bool)
	// Errorf returns an error that names the weight's tensor and file.
	Errorf(template string, args ...any) error
}

// StoredFormat is how the source's tensors encode a [Matrix].
type StoredFormat struct {
	quant.Format
	// YieldsValues means that ReadRows may decode the codes, into a buffer of its own.
	YieldsValues bool
	// HasRawCodes means that ReadRows yields the stored codes and scales, starting
	// at a block boundary and with no zero point other than 0.
	HasRawCodes bool
	// HasRawAsymmetricCodes is HasRawCodes for a weight with zero points, which ReadRows also yields.
	HasRawAsymmetricCodes bool
}

// CanCopyCodes reports whether the codes of matrix are valid codes of target.
func CanCopyCodes(matrix Matrix, target quant.Format) bool {
	stored, ok := matrix.StoredFormat()
	return ok && stored.HasRawCodes && stored.Code == target.Code && stored.Block == target.Block &&
		(stored.Global == quant.NoGlobal) == (target.Global == quant.NoGlobal)
}

// CanCopyAsymmetricCodes is CanCopyCodes for a target with zero points.
func CanCopyAsymmetricCodes(matrix Matrix, target quant.Format) bool {
	stored, ok := matrix.StoredFormat()
	return ok && (stored.HasRawCodes || stored.HasRawAsymmetricCodes) && stored.Code == target.Code && stored.Block == target.Block
}

// storedMatrix is a range of rows of one expert of a Storage, in stored orientation.
type storedMatrix struct {
	storage                    *Storage
	expert, firstRow, rowCount int
}

func (m *storedMatrix) Name() string { return m.storage.Codes.Name }

func (m *storedMatrix) Shape() (rowCount, columnCount int) { return m.rowCount, m.storage.columnCount }

func (m *storedMatrix) ReadRows(firstRow, rowCount int, decodeElem quant.Elem, use func(*quant.Band) error) error {
	return m.storage.readRows(m.expert, m.firstRow+firstRow, rowCount, decodeElem, use)
}

func (m *storedMatrix) PrefetchRows(firstRow, rowCount int) {
	m.storage.prefetchRows(m.expert, m.firstRow+firstRow, rowCount)
}

func (m *storedMatrix) StoredFormat() (StoredFormat, bool) {
	s := m.storage
	isAligned := s.Block.Rows == 0 || m.firstRow%s.Block.Rows == 0
	isRaw := s.IsQuantized() && s.hasAdjacentGroups() && !s.hasColumnScales && isAligned
	// GPTQ stores zero points even with sym. A read yields 0 for each of them, unless it widens the codes.
	isSymmetric := s.ZeroPoints == nil || s.Packing.IsSymmetric && s.Packing.Bits == s.Code.Bits()
	return StoredFormat{
		Format: s.Format, YieldsValues: !s.hasAdjacentGroups(),
		HasRawCodes: isRaw && isSymmetric, HasRawAsymmetricCodes: isRaw && !isSymmetric,
	}, true
}

func (m *storedMatrix) Errorf(template string, args ...any) error {
	return m.storage.Codes.Errorf(template, args...)
}

// NewFlatMatrix returns a float tensor of any shape as a matrix of one column.
func NewFlatMatrix(tensor *Tensor) Matrix {
	if weight := tensor.patched; weight != nil {
		return newPatchedMatrix(weight.stored, false, *weight)
	}
	elementCount := int(tensor.Elements())
	storage := &Storage{Format: quant.Format{Code: format.ToFloatElem(tensor.DType)}, Codes: tensor, rowCount: elementCount, columnCount: 1}
	return &storedMatrix{storage: storage, rowCount: elementCount}
}
