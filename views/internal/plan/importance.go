package plan

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"

	"qfs/internal/checkpoint"
	"qfs/internal/fold"
	"qfs/internal/format"
	"qfs/internal/imatrix"
	"qfs/internal/namerange"
	"qfs/quant"
	"qfs/views/recipe"
)

// ImportanceUse is a set of effects of an importance matrix on a module.
type ImportanceUse uint8

// The effects.
const (
	// Weighted means that the search for scales uses the module's vector.
	Weighted ImportanceUse = 1 << iota
	// Folded means that the module's columns or rows are scaled.
	Folded
	// LacksData means that the encoder would use a vector, and the file has none.
	LacksData
)

func (u ImportanceUse) String() string {
	var descriptions []string
	for bit, description := range []string{"importance-weighted", "folded", "no data in the importance matrix"} {
		if u&(1<<bit) != 0 {
			descriptions = append(descriptions, description)
		}
	}
	return strings.Join(descriptions, ", ")
}

// Importance is what an importance matrix changes in a view. It is the zero value if the view uses none.
type Importance struct {
	// Digest identifies the file.
	Digest string
	Folds  []*fold.Fold

	uses           map[*checkpoint.Module]ImportanceUse
	moduleMatrices map[*checkpoint.Module]checkpoint.Matrix
	tensorMatrices map[*checkpoint.Tensor]checkpoint.Matrix
}

// GetUse returns the effects on a module.
func (i *Importance) GetUse(m *checkpoint.Module) ImportanceUse { return i.uses[m] }

// GetMatrix returns the values that are encoded for a module.
func (i *Importance) GetMatrix(m *checkpoint.Module) checkpoint.Matrix {
	if matrix, ok := i.moduleMatrices[m]; ok {
		return matrix
	}
	return m.Matrix
}

// FindFoldedTensor returns the values of a norm's weight or a bias if a fold changes it, and otherwise nil.
func (i *Importance) FindFoldedTensor(t *checkpoint.Tensor) checkpoint.Matrix {
	return i.tensorMatrices[t]
}

// ReplaceMatrices returns copies of modules that have the values that are encoded.
func (i *Importance) ReplaceMatrices(modules []*checkpoint.Module) []*checkpoint.Module {
	if i.Folds == nil {
		return modules
	}
	copies := make([]*checkpoint.Module, len(modules))
	for index, m := range modules {
		copies[index] = new(*m)
		copies[index].Matrix = i.GetMatrix(m)
	}
	return copies
}

// ErrImatrixUnused reports that no weight of a view depends on its importance matrix.
var ErrImatrixUnused = errors.New("the importance matrix applies only to weights that are converted to int4, nvfp4, mxfp4 or a GGUF type of 4 to 6 bits")

// reportUse sets Digest, and returns the notes about the modules that the matrix does not affect.
func (i *Importance) reportUse(c *checkpoint.Checkpoint, calibration *imatrix.Calibration, r *recipe.Recipe) (notes []string, err error) {
	var namesWithoutData []string
	for _, m := range c.Modules {
		if i.uses[m]&Weighted != 0 {
			i.Digest = calibration.Digest
		}
		if i.uses[m]&LacksData != 0 {
			namesWithoutData = append(namesWithoutData, m.Name)
		}
	}
	switch {
	case i.Digest == "" && namesWithoutData != nil:
		return nil, fmt.Errorf("%s has no data for any converted weight, such as %s; create it again from a longer text", r.Imatrix().Path, namesWithoutData[0])
	case i.Digest == "" && !r.Imatrix().IsShared:
		return nil, fmt.Errorf("%w, and this view has none; remove it or choose such a view", ErrImatrixUnused)
	case i.Digest == "":
		return []string{"this view does not use the importance matrix"}, nil
	case namesWithoutData == nil:
		return nil, nil
	}
	groups := namerange.NewIndex(namesWithoutData).GroupSubset(func(int) bool { return true })
	return []string{fmt.Sprintf("the importance matrix has no data for %s, such as %.200s, which qfs converts without it",
		english.Plural(len(namesWithoutData), "module", ""), groups[0].Pattern)}, nil
}

// WithImportance returns the plan that also weights and folds by calibration.
func (p *Plan) WithImportance(calibration *imatrix.Calibration) (*Plan, error) {
	result := *p
	result.Importance = Importance{
		uses: map[*checkpoint.Module]ImportanceUse{}, moduleMatrices: map[*checkpoint.Module]checkpoint.Matrix{},
		tensorMatrices: map[*checkpoint.Tensor]checkpoint.Matrix{},
	}
	i := &result.Importance
	for m, target := range p.iterateTargets() {
		if !p.encodesValues(m) || !target.UsesImportance() {
			continue
		}
		if i.uses[m] = LacksData; calibration.FindModuleVector(m) != nil {
			i.uses[m] = Weighted
		}
	}
	notes, err := i.reportUse(p.checkpoint, calibration, p.recipe)
	if err != nil {
		return nil, err
	}
	result.notes = slices.Concat(p.notes, notes)
	sites := fold.FindSites(p.checkpoint, calibration.Model)
	if sites == nil && i.Digest != "" {
		result.notes = append(result.notes, "qfs knows no valid fold for this model, so the importance matrix only weights the search for scales")
	}
	i.Folds = result.selectFolds(sites, calibration)
	for _, f := range i.Folds {
		if f.Tensor != nil {
			i.tensorMatrices[f.Tensor] = f.NewTensorMatrix()
		}
	}
	scalers := fold.CollectScalers(i.Folds)
	for _, m := range p.checkpoint.Modules {
		var vector *imatrix.Vector
		if i.uses[m]&Weighted != 0 {
			vector = calibration.FindModuleVector(m)
		}
		if scaler, isFolded := scalers[m]; isFolded {
			i.uses[m] |= Folded
			i.moduleMatrices[m] = calibration.WeightMatrix(m.Matrix, vector, scaler)
		} else if vector != nil {
			i.moduleMatrices[m] = calibration.WeightMatrix(m.Matrix, vector, nil)
		}
	}
	return &result, nil
}

// GetEncodedExpert is [GetOutputExpert] with the expert's importance.
func (p *Plan) GetEncodedExpert(stack *checkpoint.Stack, expert int, target *format.Target) checkpoint.Matrix {
	// Only MXFP4 blocks are both stacked and weighted. They have one module per expert, in its own orientation.
	if len(stack.Modules) == stack.ExpertCount && p.Importance.GetUse(stack.Modules[expert])&Weighted != 0 {
		return p.Importance.GetMatrix(stack.Modules[expert])
	}
	return GetOutputExpert(stack, expert, target)
}

// encodesValues is false if a module's codes can be copied, which loses nothing.
func (p *Plan) encodesValues(m *checkpoint.Module) bool {
	decision := p.GetDecision(m)
	return decision.Action == ActionEncode && (decision.Target.Global == quant.NoGlobal || !checkpoint.CanCopyCodes(m.Matrix, decision.Target.Format))
}

// WithImportance returns the plan whose tensors are weighted by calibration. GGUF has no
// folds, so that the file stays compatible with adapters and with the matrix itself.
func (p *GGUFPlan) WithImportance(calibration *imatrix.Calibration) (*GGUFPlan, error) {
	result := *p
	result.Tensors, result.Importance = slices.Clone(p.Tensors), Importance{uses: map[*checkpoint.Module]ImportanceUse{}}
	for index := range result.Tensors {
		tensor := &result.Tensors[index]
		if !(quant.Encoder{Format: quant.Format{Code: tensor.Type}, Method: quant.GGML}).UsesImportance() {
			continue
		}
		parts, isWeighted := calibration.WeightParts(tensor.Tensor)
		tensor.Tensor = new(*tensor.Tensor)
		tensor.Parts = parts
		for partIndex, part := range parts {
			// An embedding has no input, and llama-imatrix omits the head by default.
			if m := part.Module; isWeighted[partIndex] {
				result.Importance.uses[m] |= Weighted
			} else if m != nil && isEligible(m) {
				result.Importance.uses[m] |= LacksData
			}
		}
	}
	notes, err := result.Importance.reportUse(p.Checkpoint, calibration, p.recipe)
	result.notes = slices.Concat(p.notes, notes)
	return &result, err
}
