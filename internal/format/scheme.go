// Package format describes each weight encoding once, for reading and writing.
//
// A [Scheme] is the arithmetic and the tensors of an encoding. A [Dialect] is one
// syntax of quantization_config. Each registers itself in its own file and is not
// exported, so that other code depends on their properties, never on their identity.
package format

import (
	"slices"

	"qfs/internal/family"
	"qfs/quant"
	"qfs/tensorcodec"
)

// Scheme is one weight encoding.
type Scheme interface {
	// Spec returns the scheme's constant properties.
	Spec() *Spec
	// CheckShape returns an error if rows of columnCount weights cannot be encoded.
	CheckShape(target *Target, columnCount int) error
	// CanStack reports whether experts can be written as one 3-D tensor of this form.
	CanStack(target *Target, form family.QuantizedForm) bool
	// ListTensors appends the tensors that store a weight to dst.
	ListTensors(dst []Tensor, target *Target, shape Shape) []Tensor
	// EncodeTile fills every output of dst from src. tensorMaxAbs is set if
	// encoder.NeedsTensorMax.
	EncodeTile(dst, src *quant.Band, encoder quant.Encoder, tensorMaxAbs float32) error
	// MatchesEncoding reports whether the scheme reproduces a stored encoding.
	MatchesEncoding(encoding Encoding, dialect *DialectSpec) bool
}

// Spec is the declarative part of a [Scheme].
type Spec struct {
	Name string
	// Encoder has the defaults. A Scale of quant.None means the model's dtype.
	Encoder quant.Encoder
	Layout  TensorLayout
	// Dialect is the config syntax that the scheme uses unless it is mixed with others.
	Dialect Dialect
	// ValidateBlock checks the block option. It is nil if the block size is fixed.
	ValidateBlock func(quant.Block) error
	// BlockWidths are tried in order if Encoder has no block size: the first that
	// divides every row is used.
	BlockWidths []int
	// GroupWidths are those that loaders' fast kernels take, widest first. Each module
	// gets the first that fits it, unless the recipe gives a block size.
	GroupWidths  []int
	ScaleOptions []ScaleOption
	CanSearch    bool
	// UnusedNote is shown if a rule selects the scheme for no module.
	UnusedNote string
	Loaders    LoaderSupport

	// compressed is nil if compressed-tensors cannot describe the scheme.
	compressed *compressedGroup
}

// LoaderSupport is what loaders do with a scheme.
type LoaderSupport struct {
	// TPULoader is set if only this TPU engine loads the scheme. It accepts any shape.
	TPULoader string
	// BlockKernels means that loaders run their block-FP8 code for the scheme.
	BlockKernels bool
	// MarlinKernels means that SGLang has only Marlin for the scheme's linear layers.
	MarlinKernels bool
	// VLLMCaveat says how hardware limits what vLLM does with the scheme.
	VLLMCaveat string
	// OnlyTransformers means that other loaders reject the scheme's own dialect.
	OnlyTransformers bool
	// NeedsHalfPrecision means that transformers fails if the model's dtype is F32.
	NeedsHalfPrecision bool
	// SGLangRejects lists the kinds of layer for which SGLang has no kernel.
	SGLangRejects LayerKind
}

// LayerKind is a set of kinds of quantized layer.
type LayerKind uint8

// The kinds of layer.
const (
	DenseLayers LayerKind = 1 << iota
	ExpertLayers
	// LatentLayers are the kv_b_proj of latent attention, whose weight loaders read directly.
	LatentLayers
)

// Shape is the size of a weight, or of each expert of a stack.
type Shape struct {
	RowCount, ColumnCount int
	// ExpertCount is 0 unless the weight is written as a stack.
	ExpertCount int
}

// Tensor is one of the tensors that a scheme writes.
type Tensor struct {
	Part Part
	// Suffix follows a module's name after a dot, or a stack's name directly.
	Suffix string
	DType  tensorcodec.DType
	Shape  []int64
}

func (s Shape) newTensor(part Part, suffix string, dtype tensorcodec.DType, dimensions ...int64) Tensor {
	if s.ExpertCount > 0 {
		dimensions = append([]int64{int64(s.ExpertCount)}, dimensions...)
	}
	return Tensor{Part: part, Suffix: suffix, DType: dtype, Shape: dimensions}
}

var schemes []Scheme

func registerScheme[S Scheme](scheme S) S {
	schemes = append(schemes, scheme)
	return scheme
}

// FindScheme returns the quantizing scheme of a name, or nil.
func FindScheme(name string) Scheme {
	for _, scheme := range schemes {
		if scheme.Spec().Name == name {
			return scheme
		}
	}
	return nil
}

// ListSchemeNames returns the names of the quantizing schemes, sorted.
func ListSchemeNames() (names []string) {
	for _, scheme := range schemes {
		names = append(names, scheme.Spec().Name)
	}
	slices.Sort(names)
	return names
}
