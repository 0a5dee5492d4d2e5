package plan

import (
	"crypto/sha256"
	"errors"
	"fmt"

	"qfs/internal/checkpoint"
	"qfs/internal/family"
	"qfs/internal/format"
	"qfs/quant"
	"qfs/tensorcodec"
	"qfs/views/recipe"
)

// Reference is a checkpoint whose encodings a view imitates.
type Reference struct {
	checkpoint *checkpoint.Checkpoint
	config     *format.Config
	skipList   *format.ModuleList
}

// NewReference returns an error if qfs cannot reproduce the checkpoint's encodings.
func NewReference(c *checkpoint.Checkpoint) (*Reference, error) {
	if err := c.CheckDecodable(); err != nil {
		return nil, err
	}
	if err := c.Quantization.CheckReproducible(); err != nil {
		return nil, err
	}
	r := &Reference{checkpoint: c, config: c.Quantization, skipList: c.Quantization.CompileSkipList()}
	if len(c.Shards) > 0 {
		return r, nil
	}
	// Without headers, only the config's lists say which modules are quantized.
	errs := []error{r.skipList.Err}
	for _, encoding := range r.config.Encodings {
		if encoding.Targets != nil {
			errs = append(errs, encoding.Targets.Err)
		}
	}
	return r, errors.Join(errs...)
}

// ComputeDigest hashes the reference's headers and quantization settings.
func (r *Reference) ComputeDigest() string {
	return fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(r.checkpoint.HeaderDigest()+r.config.Settings.Get("@ugly").Raw)))
}

// quantizes reports whether the reference quantizes a module, or would if it had it.
func (r *Reference) quantizes(m *checkpoint.Module) bool {
	if counterpart := r.checkpoint.FindModule(m.Name); counterpart != nil {
		return counterpart.IsQuantized()
	}
	switch m.Role {
	case family.Embedding, family.Head, family.Router, family.Selector:
		return false
	}
	return !r.skipList.Contains(m.Name) && (m.Experts == "" || !r.skipList.Contains(m.Experts)) && len(r.selectEncodings(m)) > 0
}

func (r *Reference) selectEncodings(m *checkpoint.Module) []format.Encoding {
	return r.config.Dialect.SelectEncodings(r.config, m.Name, m.Role)
}

func (b *builder) decideByReference(m *checkpoint.Module, pattern *recipe.Pattern) (Decision, error) {
	if !b.reference.quantizes(m) {
		return decideUnquantized(m, nil, "unquantized in the reference"), nil
	}
	target, err := b.reference.findTarget(m, format.ToFloatElem(b.checkpoint.DType))
	if err != nil {
		return Decision{}, fmt.Errorf("the reference's %s: %w", m.Name, err)
	}
	target = target.WithOptions(b.recipe.Scale, b.recipe.Search)
	return Decision{Action: ActionEncode, Target: b.internTarget(target), pattern: pattern, isForced: true, followsReference: true}, nil
}

func (r *Reference) findTarget(m *checkpoint.Module, modelElem quant.Elem) (format.Target, error) {
	if counterpart := r.checkpoint.FindModule(m.Name); counterpart != nil {
		return r.deriveTargetFromModule(counterpart, modelElem)
	}
	// A module that the reference lacks imitates another one of the same encoding.
	encoding := r.selectEncodings(m)[0]
	for _, other := range r.checkpoint.Modules {
		if other.IsQuantized() && other.Code == encoding.Code && other.Block == encoding.Block && other.Asymmetric == encoding.Asymmetric {
			return r.deriveTargetFromModule(other, modelElem)
		}
	}
	if err := r.config.CheckDeterminesLayout(); err != nil {
		return format.Target{}, err
	}
	return r.config.FindTarget(encoding, modelElem)
}

// deriveTargetFromModule returns the target that writes the same tensors as m has.
func (r *Reference) deriveTargetFromModule(m *checkpoint.Module, modelElem quant.Elem) (format.Target, error) {
	target, err := r.config.FindTarget(format.Encoding{Format: m.Format, Packed: m.Packed, Asymmetric: m.Asymmetric}, modelElem)
	switch {
	case err != nil:
		return target, err
	case len(m.ActivationScales) > 0:
		return target, fmt.Errorf("%s needs calibration data", getLeafName(m.ActivationScales[0].Name))
	}
	target.HasExplicitScale = true
	if m.Stack == nil {
		target.CodesName, target.CodesDType = getLeafName(m.Codes.Name), m.Codes.DType
		target.ScalesName, target.ScaleRank = getLeafName(m.Scales.Name), len(m.Scales.Shape)
		target.TypedE8M0 = m.Scales.DType == tensorcodec.F8E8M0
	}
	return target, nil
}
