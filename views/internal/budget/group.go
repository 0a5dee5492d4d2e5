package budget

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"qfs/internal/family"
	"qfs/quant"
	"qfs/views/internal/plan"
)

const (
	// maxSampledExperts is the number of experts of a layer that represent all.
	maxSampledExperts = 2
	// maxConcurrentSamples hides the latency of network storage.
	maxConcurrentSamples = 16
)

// Group is weights that must have the same scheme, with the schemes that they can have instead.
type Group struct {
	Weights  []plan.Weight
	Upgrades []Upgrade
}

// Upgrade is a scheme, with the encoder that it gives to each weight of a group.
type Upgrade struct {
	Scheme   string
	Encoders []quant.Encoder
}

// ListSelectors returns the names by which a rule selects the group.
func (g Group) ListSelectors() (names []string) {
	for _, weight := range g.Weights {
		names = append(names, weight.GetSelector())
	}
	return slices.Compact(names)
}

// DescribeKind returns the same text for groups that differ only in their layer.
func (g Group) DescribeKind() string {
	var kind strings.Builder
	fmt.Fprint(&kind, len(g.Weights))
	for _, indexes := range g.listProjections() {
		w := g.Weights[indexes[0]]
		fmt.Fprintln(&kind, getLeafName(w), w.Module.Role, w.Module.Traits, w.Module.RowCount, w.Module.ColumnCount, w.Encoder)
	}
	return kind.String()
}

func getLeafName(weight plan.Weight) string {
	_, leaf := family.SplitName(weight.Module.Name)
	return leaf
}

// listProjections returns the indexes of the weights of each projection, such as every expert's up_proj.
func (g Group) listProjections() (projections [][]int) {
	for index, weight := range g.Weights {
		projection := slices.IndexFunc(projections, func(indexes []int) bool { return getLeafName(g.Weights[indexes[0]]) == getLeafName(weight) })
		if projection < 0 {
			projection, projections = len(projections), append(projections, nil)
		}
		projections[projection] = append(projections[projection], index)
	}
	return projections
}

// MeasureGroups returns the options of each group, for [NewSelector].
func MeasureGroups(groups []Group) ([][]Option, error) {
	options, errs := make([][]Option, len(groups)), make([]error, len(groups))
	layers := findLastLayers(groups)
	var workers errgroup.Group
	workers.SetLimit(maxConcurrentSamples)
	for i, group := range groups {
		workers.Go(func() error {
			options[i], errs[i] = group.measureOptions(layers)
			return nil
		})
	}
	_ = workers.Wait() // The first error by index does not depend on timing.
	return options, cmp.Or(errs...)
}

// measureOptions adds up the relative errors of the group's projections. A layer's experts
// count as one, because a token passes through them as through one dense layer.
func (g Group) measureOptions(layers lastLayers) ([]Option, error) {
	options := make([]Option, 1, 1+len(g.Upgrades))
	for _, upgrade := range g.Upgrades {
		options = append(options, Option{Scheme: upgrade.Scheme})
	}
	for _, indexes := range g.listProjections() {
		sampleCount := min(len(indexes), maxSampledExperts)
		stride := len(indexes) / sampleCount
		for expert, index := range indexes {
			weight := g.Weights[index]
			encoders := []quant.Encoder{weight.Encoder}
			for _, upgrade := range g.Upgrades {
				encoders = append(encoders, upgrade.Encoders[index])
			}
			for i, encoder := range encoders {
				options[i].Size += computeSize(weight.Matrix, encoder)
			}
			if len(g.Upgrades) == 0 || expert%stride != 0 || expert/stride >= sampleCount {
				continue
			}
			relativeErrors, err := measureErrors(weight.Matrix, encoders)
			if err != nil {
				return nil, err
			}
			for i, relativeError := range relativeErrors {
				options[i].Error += relativeError * layers.estimateSensitivity(weight.Module) / float64(sampleCount)
			}
		}
	}
	return options, nil
}
