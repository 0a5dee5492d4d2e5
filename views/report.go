package views

import (
	"qfs/internal/checkpoint"
	"qfs/internal/filenames"
	"qfs/internal/namerange"
)

// Report describes a view. It is computed from headers alone.
type Report struct {
	View        string `json:"view"`
	Description string `json:"description"`
	Size        int64  `json:"size"`
	// BitsPerWeight is the size of the shards over the number of the model's parameters.
	BitsPerWeight float64 `json:"bits_per_weight"`
	// Weights counts the elements of all 2-D weights and stacked experts.
	Weights          int64   `json:"weights"`
	WeightsConverted int64   `json:"weights_converted"`
	ShareConverted   float64 `json:"share_converted"`
	// ShareEligibleConverted is the quantized share of the projections' weights.
	ShareEligibleConverted float64 `json:"share_eligible_converted"`
	// Shards that are not rewritten are identical to the source's.
	Shards          int             `json:"shards"`
	ShardsRewritten int             `json:"shards_rewritten"`
	Modules         []ModuleSummary `json:"modules"`
	// Hidden names the source's files that the view excludes.
	Hidden []string `json:"hidden"`
	// Loaders accept the view, and RejectingLoaders raise an error. Each entry has any
	// caveat or reason in parentheses.
	Loaders          []string `json:"loaders"`
	RejectingLoaders []string `json:"rejecting_loaders"`
	Notes            []string `json:"notes"`
	// Recipe is the YAML of the mix that was chosen for a maximum size, and otherwise empty.
	Recipe string `json:"recipe,omitempty"`
	// Imatrix is nil unless the view uses an importance matrix.
	Imatrix *ImatrixReport `json:"imatrix,omitempty"`
}

// ModuleSummary is modules with the same treatment whose names differ only in their numbers.
type ModuleSummary struct {
	// Pattern has ranges in braces, such as "model.layers.{0-27}.mlp.up_proj".
	Pattern string `json:"pattern"`
	Count   int    `json:"count"`
	Weights int64  `json:"weights"`
	Treatment
}

// Treatment is what a view does to a module, and why.
type Treatment struct {
	Converts bool   `json:"converts"`
	From     string `json:"from"`
	// To is empty if the view omits the module.
	To     string `json:"to"`
	Reason string `json:"reason,omitempty"`
}

// Report describes the view.
func (v *View) Report() Report {
	p, c := v.plan, v.source.checkpoint
	report := Report{
		View: v.Name(), Description: p.Recipe().Description, Size: v.size, Shards: v.layout.ShardCount, ShardsRewritten: v.layout.RewrittenShardCount,
		Modules: []ModuleSummary{}, Hidden: v.ExcludedFiles(), Notes: append([]string{}, v.Notes()...),
	}
	report.Loaders, report.RejectingLoaders = p.describeLoaders(v.layout.Loaders)
	report.Recipe = v.formatChosenRecipe()
	report.Imatrix = describeImportance(p.getImportance())
	eligibleCount, quantizedCount := p.CountEligibleWeights()
	report.ShareEligibleConverted = float64(quantizedCount) / float64(max(eligibleCount, 1))

	treatments, treatmentIndexes := p.listTreatments()
	for index, treatment := range treatments {
		groups := v.source.getModuleNames().GroupSubset(func(moduleIndex int) bool { return treatmentIndexes[moduleIndex] == index })
		report.addModules(treatment, groups, c.Modules)
	}
	report.ShareConverted = float64(report.WeightsConverted) / float64(max(report.Weights, 1))
	report.BitsPerWeight = 8 * float64(v.sumShardSizes()) / float64(max(report.Weights+countOtherParameters(c), 1))
	return report
}

func (v *View) sumShardSizes() (size int64) {
	for _, file := range v.layout.Files {
		if filenames.IsShard(file.Name) {
			size += file.Size
		}
	}
	return size
}

// countOtherParameters counts the elements of the tensors outside modules, such as norms.
func countOtherParameters(c *checkpoint.Checkpoint) (count int64) {
	for _, tensor := range c.Tensors {
		if tensor.Module == nil && tensor.Stack == nil {
			count += tensor.Elements()
		}
	}
	return count
}

func indexModuleNames(modules []*checkpoint.Module) *namerange.Index {
	names := make([]string, len(modules))
	for i, m := range modules {
		names[i] = m.Name
	}
	return namerange.NewIndex(names)
}

func (r *Report) addModules(treatment Treatment, groups []namerange.Group, modules []*checkpoint.Module) {
	for _, group := range groups {
		summary := ModuleSummary{Pattern: group.Pattern, Count: len(group.Members), Treatment: treatment}
		for _, index := range group.Members {
			summary.Weights += modules[index].WeightCount()
		}
		r.Modules, r.Weights = append(r.Modules, summary), r.Weights+summary.Weights
		if treatment.Converts {
			r.WeightsConverted += summary.Weights
		}
	}
}
