package views

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"qfs/internal/checkpoint"
	"qfs/internal/filenames"
	"qfs/quant"
	"qfs/views/internal/compat"
	"qfs/views/internal/layout"
	"qfs/views/internal/plan"
	"qfs/views/internal/tile"
	"qfs/views/recipe"
)

// safetensorsPlan is the plan of a view with the same file format as its source.
type safetensorsPlan struct{ *plan.Plan }

// layoutBuilder is [layout.BuildSafetensors], or [layout.BuildConfigs] for a view that is never read.
type layoutBuilder func(*plan.Plan, *tile.Converter) (*layout.Layout, error)

func (s *Source) buildSafetensorsView(recipe *Recipe, buildLayout layoutBuilder) (*View, error) {
	var reference *plan.Reference
	if location := recipe.Reference(); location != "" {
		var err error
		if reference, err = s.loadReference(location); err != nil {
			return nil, fmt.Errorf("reference %s: %w", location, err)
		}
	}
	p, err := plan.Build(s.structure, recipe, reference)
	if err != nil {
		return nil, err
	}
	if p, err = applyImatrix(s, p); err != nil {
		return nil, err
	}
	files, err := buildLayout(p, s.converter)
	if err != nil {
		return nil, err
	}
	return newView(s, safetensorsPlan{p}, files), nil
}

func (s *Source) loadReference(location string) (_ *plan.Reference, err error) {
	if recipe.IsDigest(location) {
		return nil, errors.New("qfs.json identifies a reference only by its digest; set like to the path or hf:// name of that checkpoint")
	}
	tree, err := s.openReference(location)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, closeTree(tree)) }()
	c, err := checkpoint.LoadReference(tree)
	if err != nil {
		return nil, err
	}
	defer c.Close()
	if len(c.Shards) == 0 && !c.Quantization.IsDeclared() && hasGGUFFile(tree) {
		return nil, errors.New("it contains GGUF files, and like imitates only safetensors checkpoints; for GGUF, select a view such as gguf-q4_k_m")
	}
	return plan.NewReference(c)
}

func hasGGUFFile(tree fs.FS) bool {
	entries, _ := fs.ReadDir(tree, ".") // Loading the reference has reported any error.
	return slices.ContainsFunc(entries, func(entry fs.DirEntry) bool { return filenames.IsGGUF(entry.Name()) })
}

func (p safetensorsPlan) listTreatments() (treatments []Treatment, treatmentIndexes []int) {
	c := p.Checkpoint()
	type treatmentKey struct {
		decision     plan.Decision
		storedFormat quant.Format
		isMerged     bool
		isCast       bool
		use          plan.ImportanceUse
	}
	treatmentIndexes = make([]int, len(c.Modules))
	groupIndexes := map[treatmentKey]int{}
	for _, m := range c.Modules {
		decision := p.GetDecision(m)
		key := treatmentKey{decision, m.Format, isMerged(m), decision.Action == plan.ActionCopy && p.CastsTensor(m.Codes), p.Importance.GetUse(m)}
		index, ok := groupIndexes[key]
		if !ok {
			treatment := describeTreatment(m, decision, key.isCast)
			treatment.addImportanceUse(key.use)
			if index = slices.Index(treatments, treatment); index < 0 {
				index, treatments = len(treatments), append(treatments, treatment)
			}
			groupIndexes[key] = index
		}
		treatmentIndexes[m.Index] = index
	}
	return treatments, treatmentIndexes
}

func describeTreatment(m *checkpoint.Module, decision plan.Decision, isCast bool) Treatment {
	treatment := Treatment{Converts: true, From: describeSource(m), To: "BF16", Reason: decision.Reason}
	if m.Err != nil {
		treatment.From = "an unknown encoding"
	}
	if decision.Target != nil {
		treatment.To = decision.Target.String()
	}
	switch {
	case decision.Action == plan.ActionAlreadyEncoded:
		treatment.Converts, treatment.Reason = false, "already in this scheme"
	case decision.Action == plan.ActionCopy && !isCast && isMerged(m):
		treatment.To = m.Codes.ModelDType().String()
	case decision.Action == plan.ActionCopy && !isCast:
		treatment.Converts, treatment.To = false, treatment.From
	case decision.Action == plan.ActionRepack:
		treatment.Reason = "codes are copied"
	case decision.Target != nil && m.Global != quant.NoGlobal && checkpoint.CanCopyCodes(m.Matrix, decision.Target.Format):
		treatment.Reason = "codes are copied where fused modules share a global scale"
	}
	return treatment
}

func (p safetensorsPlan) describeLoaders(statuses []compat.Status) (accepting, rejecting []string) {
	accepting, rejecting = []string{}, []string{}
	for _, status := range statuses {
		if status.Loads {
			accepting = append(accepting, status.String())
		} else {
			rejecting = append(rejecting, status.String())
		}
	}
	// Only the causes of rejection are known for a config that qfs cannot write itself.
	dialect := p.Dialect().Spec()
	switch {
	case p.Recipe().Cast == recipe.CastFP8:
		accepting = []string{"tools that apply the scales themselves"}
	case p.Recipe().SuppliesConfig():
		return []string{"engines that read the recipe's own quantization_config"}, []string{}
	case dialect.ReplacesLayers, dialect.QuantizesEachLinear:
	case p.IsOverlay():
		accepting = []string{"engines that load the source, if they accept the changed modules"}
	case p.Reference() != nil:
		accepting = []string{"engines that load the reference"}
	}
	return accepting, rejecting
}
