package compare

import (
	"math"

	"qfs/quant"
)

// Status classifies a compared tensor. A greater value is more severe.
type Status uint8

// The statuses. Those above Outlier are mismatches, which fail under any error
// limit.
const (
	Equal Status = iota
	Differs
	// Outlier is an error of at least OutlierFactor times the expected error.
	Outlier
	// Incomparable is a difference in a dtype whose values qfs cannot decode.
	Incomparable
	OnlyInB
	ShapeMismatch
	OnlyInA
	// NonFinite is a NaN or an infinity that the other side does not have.
	NonFinite
)

var statusNames = [...]string{
	Equal: "equal", Differs: "differs", Outlier: "outlier", Incomparable: "incomparable",
	OnlyInB: "only_in_b", ShapeMismatch: "shape_mismatch", OnlyInA: "only_in_a", NonFinite: "non_finite",
}

func (s Status) String() string { return statusNames[s] }

// IsMismatch reports whether a tensor with this status has no relative error.
func (s Status) IsMismatch() bool { return s > Outlier }

// Tensor is the comparison of one tensor.
type Tensor struct {
	// Name is "MODULE.weight" for a module, however it is stored.
	Name   string
	Status Status
	// IsFolded means that A stands for its [FoldedValues].
	IsFolded bool
	// A and B are zero for a side that lacks the tensor.
	A, B StorageInfo
	quant.Difference
	// ExpectedError is the typical relative error of the two encodings.
	ExpectedError float64
	// Hotspot is set if only some rows have an error far above ExpectedError.
	Hotspot *Hotspot
	// Dominance is set if a few values of A hide the error of the others.
	Dominance *Dominance
}

// Dominance describes a tensor whose norm is mostly due to ValueCount huge values.
type Dominance struct {
	ValueCount int64
	// BulkRelError is the relative error of the other values.
	BulkRelError float64
}

// StorageInfo describes how one side stores a tensor.
type StorageInfo struct {
	Encoding string
	// Shape is the shape of the decoded values.
	Shape []int64
}

// Hotspot is the range of rows from FirstRow to LastRow inclusive, and its relative
// error.
type Hotspot struct {
	FirstRow, LastRow int
	RelError          float64
}

// RelError returns the relative error, or NaN for a mismatch. It excludes the values
// that [Tensor.Dominance] counts.
func (t *Tensor) RelError() float64 {
	if t.Status.IsMismatch() {
		return math.NaN()
	}
	if t.Dominance != nil {
		return t.Dominance.BulkRelError
	}
	return t.Difference.RelError()
}

// GetRankingError returns the error that determined the tensor's status.
func (t *Tensor) GetRankingError() float64 {
	if t.Hotspot != nil {
		return t.Hotspot.RelError
	}
	return t.RelError()
}
