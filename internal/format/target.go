package format

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"qfs/quant"
	"qfs/tensorcodec"
)

// Target is a scheme with its options resolved. It is comparable.
type Target struct {
	Scheme Scheme
	quant.Encoder
	TensorLayout
	// HasExplicitScale means that the scale's dtype was requested, not a default.
	HasExplicitScale bool
	// AllowsNarrowerBlock means that a plan may replace Block with any of Spec.GroupWidths.
	AllowsNarrowerBlock bool
	// RequiresZeroPoints means that zero points were requested, so a plan may not drop them.
	RequiresZeroPoints bool
}

// TensorLayout gives the name suffixes and dtypes of a quantized module's tensors.
type TensorLayout struct {
	CodesName  string
	CodesDType tensorcodec.DType
	ScalesName string
	ScaleRank  int
	// TypedE8M0 stores power-of-two scales as F8_E8M0 instead of U8.
	TypedE8M0 bool
	// GlobalScaleName and ShapeName are empty if the scheme has no such tensor.
	GlobalScaleName, ShapeName string
}

// Options adjust a scheme. Zero values select its defaults.
type Options struct {
	// Block is ROWSxCOLUMNS.
	Block     string
	Scale     ScaleOption
	Search    *bool
	Symmetric *bool
}

// ScaleOption selects how scales are stored.
type ScaleOption string

// The scale options.
const (
	ScaleF32  ScaleOption = "f32"
	ScaleBF16 ScaleOption = "bf16"
	ScalePow2 ScaleOption = "pow2"
)

var (
	floatScaleOptions = []ScaleOption{ScaleF32, ScaleBF16}
	// AllScaleOptions lists every valid [ScaleOption].
	AllScaleOptions = []ScaleOption{ScaleF32, ScaleBF16, ScalePow2}
)

// AcceptsScale reports whether the scheme takes a scale option.
func (s *Spec) AcceptsScale(option ScaleOption) bool { return slices.Contains(s.ScaleOptions, option) }

// HasZeroPoints reports whether the scheme has zero points by default, and so takes the option symmetric.
func (s *Spec) HasZeroPoints() bool { return s.Encoder.Method == quant.Asymmetric }

func newDefaultTarget(scheme Scheme) Target {
	return Target{Scheme: scheme, Encoder: scheme.Spec().Encoder, TensorLayout: scheme.Spec().Layout}
}

// NewTarget applies options to a scheme, and rejects those that it does not take.
func NewTarget(scheme Scheme, options Options) (*Target, error) {
	spec, target := scheme.Spec(), newDefaultTarget(scheme)
	if options.Block != "" {
		block, err := parseBlockOption(options.Block)
		if err == nil && block != target.Block {
			if spec.ValidateBlock == nil {
				return nil, fmt.Errorf("scheme %s has a fixed block size (%s); remove \"block: %s\"", spec.Name, describeBlock(target.Block), options.Block)
			}
			err = spec.ValidateBlock(block)
		}
		if err != nil {
			return nil, fmt.Errorf("scheme %s: %w", spec.Name, err)
		}
		target.Block = block
	}
	if options.Scale != "" && !spec.AcceptsScale(options.Scale) {
		return nil, fmt.Errorf("scheme %s does not support %s scales", spec.Name, options.Scale)
	}
	if options.Search != nil && !spec.CanSearch {
		return nil, fmt.Errorf("scheme %s has no scale search", spec.Name)
	}
	if options.Symmetric != nil && !spec.HasZeroPoints() {
		return nil, fmt.Errorf("scheme %s is always symmetric; remove \"symmetric: %t\"", spec.Name, *options.Symmetric)
	}
	target = target.WithOptions(options.Scale, options.Search)
	target.AllowsNarrowerBlock = options.Block == "" && spec.GroupWidths != nil
	if spec.HasZeroPoints() {
		if err := target.applySymmetry(options.Symmetric, options.Search); err != nil {
			return nil, err
		}
	}
	return &target, nil
}

// WithOptions returns the target with those of the options that its scheme takes.
func (t Target) WithOptions(scale ScaleOption, search *bool) Target {
	spec := t.Scheme.Spec()
	if spec.AcceptsScale(scale) {
		switch scale {
		case ScaleF32:
			t.Scale, t.HasExplicitScale = quant.F32, true
		case ScaleBF16:
			t.Scale, t.HasExplicitScale = quant.BF16, true
		case ScalePow2:
			t.Pow2 = true
		}
	}
	if search != nil && spec.CanSearch {
		t.Search = *search
	}
	return t
}

// String returns the scheme's name, with the block size if that is an option.
func (t *Target) String() string {
	spec := t.Scheme.Spec()
	if spec.ValidateBlock == nil {
		return spec.Name
	}
	return fmt.Sprintf("%s %dx%d", spec.Name, t.Block.Rows, t.Block.Cols)
}

// HasPow2Scales reports whether every scale that the target computes is a power of two.
func (t *Target) HasPow2Scales() bool { return t.Pow2 || t.Scale == quant.E8M0 }

// SharesConfigWith reports whether one config entry describes both targets.
func (t *Target) SharesConfigWith(other *Target) bool {
	return t == other || t.Block == other.Block && t.HasZeroPoints() == other.HasZeroPoints() && t.Scheme.Spec().Name == other.Scheme.Spec().Name
}

// These limits bound a tile, which is at least one row of blocks.
const (
	maxBlockRows    = 256
	maxBlockColumns = 1 << 16
)

func parseBlockOption(text string) (quant.Block, error) {
	rowsText, columnsText, _ := strings.Cut(text, "x")
	rowCount, rowsErr := strconv.Atoi(rowsText)
	columnCount, columnsErr := strconv.Atoi(columnsText)
	if rowsErr != nil || columnsErr != nil || rowCount < 1 || columnCount < 1 || rowCount > maxBlockRows || columnCount > maxBlockColumns {
		return quant.Block{}, fmt.Errorf("block %q must be ROWSxCOLUMNS, such as 1x64, up to %dx%d", text, maxBlockRows, maxBlockColumns)
	}
	return quant.Block{Rows: rowCount, Cols: columnCount}, nil
}

func acceptAnyBlock(quant.Block) error { return nil }

// requireRowGroups accepts blocks of one row whose width is a multiple of codesPerUnit.
func requireRowGroups(codesPerUnit int) func(quant.Block) error {
	return func(block quant.Block) error {
		if block.Rows != 1 || block.Cols%codesPerUnit != 0 {
			return fmt.Errorf("block %dx%d must be 1xN, with N a multiple of %d", block.Rows, block.Cols, codesPerUnit)
		}
		return nil
	}
}
