package checkpoint

import (
	"errors"
	"sync/atomic"

	"qfs/internal/format"
	"qfs/quant"
	"qfs/tensorcodec"
)

// Storage is the tensors that store one weight or one stack of experts.
type Storage struct {
	quant.Format
	// Codes is always set. The others are nil unless the encoding has them.
	Codes, Scales, ZeroPoints, GlobalScale, Shape, GroupIndex *Tensor
	// ActivationScales are dropped when the weight is converted.
	ActivationScales []*Tensor
	// Packed means that integer codes and zero points are stored in 32-bit words.
	Packed bool
	// Packing is set for AWQ and GPTQ, whose tensors are the transposes of what is read.
	Packing format.Packing
	// Asymmetric means that the config declares zero points.
	Asymmetric bool
	// Err is the reason that the weight cannot be decoded, or nil.
	Err error

	checkpoint *Checkpoint
	// rowCount and columnCount are those of one expert, in stored orientation.
	rowCount, columnCount int
	// hasSharedScale means that all experts of a stack use one scale.
	hasSharedScale bool
	// hasColumnScales means that blocks, and pairs of FP4 codes, extend along stored columns.
	hasColumnScales bool
	// hasSequentialGroups is set once GroupIndex is found to list the groups in column order.
	hasSequentialGroups atomic.Bool
	cachedGlobalScales  atomic.Pointer[[]byte]
}

// IsQuantized reports whether the tensors contain codes instead of values.
func (s *Storage) IsQuantized() bool { return s.Scales != nil || s.Err != nil }

// GetTensor returns the tensor of a part, or nil.
func (s *Storage) GetTensor(part format.Part) *Tensor {
	if field := s.getField(part); field != nil {
		return *field
	}
	return nil
}

func (s *Storage) getField(part format.Part) **Tensor {
	switch part {
	case format.PartCodes:
		return &s.Codes
	case format.PartScales:
		return &s.Scales
	case format.PartZeroPoints:
		return &s.ZeroPoints
	case format.PartGlobalScale:
		return &s.GlobalScale
	case format.PartShape:
		return &s.Shape
	case format.PartGroupIndex:
		return &s.GroupIndex
	}
	return nil
}

// addTensor assigns tensor to part. It returns false if part is unknown or already assigned.
func (s *Storage) addTensor(tensor *Tensor, part format.Part) bool {
	if part == format.PartActivationScale {
		s.ActivationScales = append(s.ActivationScales, tensor)
		return true
	}
	field := s.getField(part)
	if field == nil || *field != nil && *field != tensor {
		return false
	}
	*field = tensor
	return true
}

// matchEncoding sets the format and size. codeShape and scaleShape are those of one expert.
func (s *Storage) matchEncoding(module string, codeShape, scaleShape []int64) error {
	tensors := s.getHeaders()
	tensors.CodeShape, tensors.ScaleShape = codeShape, scaleShape
	if len(s.Codes.Shape) > 2 {
		tensors.ExpertCount = int(s.Codes.Shape[0])
	}
	return s.applyMatch(s.checkpoint.Quantization.MatchTensors(module, tensors), int(codeShape[0]))
}

func (s *Storage) getHeaders() *format.StoredTensors {
	return &format.StoredTensors{
		Codes: getHeader(s.Codes), Scales: getHeader(s.Scales), ZeroPoints: getHeader(s.ZeroPoints),
		GlobalScale: getHeader(s.GlobalScale), Shape: getHeader(s.Shape), GroupIndex: getHeader(s.GroupIndex),
	}
}

func (s *Storage) applyMatch(match format.Match, rowCount int) error {
	s.Format, s.Packed, s.Packing, s.rowCount, s.columnCount = match.Format, match.Packed, match.Packing, rowCount, match.ColumnCount
	s.Asymmetric = match.Asymmetric
	var errs []error
	for _, partError := range match.Errors {
		errs = append(errs, s.GetTensor(partError.Part).Errorf("%w", partError.Err))
	}
	return errors.Join(errs...)
}

func getHeader(tensor *Tensor) *tensorcodec.Tensor {
	if tensor == nil {
		return nil
	}
	return &tensor.Tensor
}

// recordDecodeError sets Err. If the whole config is rejected, the checkpoint
// reports that once instead of once per weight.
func (s *Storage) recordDecodeError(errs ...error) {
	s.Err = errors.Join(errs...)
	if c := s.checkpoint; s.Err != nil && c.Quantization.Err == nil {
		c.decodeErrors = append(c.decodeErrors, s.Err)
	}
}
