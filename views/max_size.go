package views

import (
	"fmt"
	"slices"

	"qfs/internal/jsonedit"
	"qfs/internal/units"
	"qfs/views/internal/budget"
	"qfs/views/internal/compat"
	"qfs/views/internal/layout"
	"qfs/views/internal/plan"
	"qfs/views/recipe"
)

const (
	// maxSizeCorrections bounds the views built to account for headers, configs and zero points.
	maxSizeCorrections = 8
	// minUsedShare is the share of a maximum size below which a view has a note.
	minUsedShare = 0.95
)

// MaxSizeError means that a view exceeds its recipe's maximum size before any upgrade.
type MaxSizeError struct {
	View                  string
	SmallestSize, MaxSize int64
}

func (e *MaxSizeError) Error() string {
	return fmt.Sprintf("its smallest possible size is %s (%d bytes), above the maximum of %s; it fits in %s",
		units.FormatSize(e.SmallestSize), e.SmallestSize, units.FormatSize(e.MaxSize), units.FormatSizeAbove(e.SmallestSize))
}

// buildViewWithinSize upgrades groups of weights of the recipe's view, up to its MaxSize.
func (s *Source) buildViewWithinSize(r *Recipe) (*View, error) {
	base, err := s.buildUpgradedView(r, nil, layout.BuildSafetensors)
	if err != nil {
		return nil, err
	}
	if base.size > r.MaxSize {
		return nil, &MaxSizeError{View: r.Name, SmallestSize: base.size, MaxSize: r.MaxSize}
	}
	groups := s.listUpgradableGroups(base)
	options, err := budget.MeasureGroups(groups)
	if err != nil {
		return nil, err
	}
	keepOneGroupQuantized(options)
	selector, best := budget.NewSelector(options), base
	spareBytes := r.MaxSize - base.size
	for range maxSizeCorrections {
		selected, usedBytes := selector.Select(spareBytes)
		namesByScheme := map[string][]string{}
		for i, option := range selected {
			if option.Scheme != "" {
				namesByScheme[option.Scheme] = append(namesByScheme[option.Scheme], groups[i].ListSelectors()...)
			}
		}
		view, err := s.buildUpgradedView(r, namesByScheme, layout.BuildSafetensors)
		if err != nil {
			return nil, err
		}
		if view.size > r.MaxSize {
			spareBytes = usedBytes - (view.size - r.MaxSize)
			continue
		}
		if view.size <= best.size || !view.hasLoadersOf(base) {
			break
		}
		best, spareBytes = view, usedBytes+r.MaxSize-view.size
	}
	best.maxSize = r.MaxSize
	return best, nil
}

// keepOneGroupQuantized restricts the group with the least error, because a view that
// quantizes nothing is an error.
func keepOneGroupQuantized(options [][]budget.Option) {
	var leastHarmful *[]budget.Option
	for i := range options {
		if leastHarmful == nil || options[i][0].Error < (*leastHarmful)[0].Error {
			leastHarmful = &options[i]
		}
	}
	if leastHarmful != nil {
		*leastHarmful = slices.DeleteFunc(*leastHarmful, func(option budget.Option) bool { return option.Scheme == recipe.SchemeKeep })
	}
}

func (s *Source) buildUpgradedView(r *Recipe, namesByScheme map[string][]string, buildLayout layoutBuilder) (*View, error) {
	upgraded, err := r.WithUpgrades(namesByScheme)
	if err != nil {
		return nil, err
	}
	return s.buildView(upgraded, buildLayout)
}

// hasLoadersOf reports whether every loader that accepts base accepts v.
func (v *View) hasLoadersOf(base *View) bool {
	return !slices.ContainsFunc(base.layout.Loaders, func(required compat.Status) bool {
		return required.Loads && !slices.ContainsFunc(v.layout.Loaders, func(status compat.Status) bool {
			return status.Loads && status.Loader == required.Loader
		})
	})
}

// listUpgradableGroups tries each scheme on one group of each kind, since the other
// groups of that kind meet the same constraints.
func (s *Source) listUpgradableGroups(base *View) (groups []budget.Group) {
	upgradesByKind := map[string][]budget.Upgrade{}
	for groupIndex := range base.plan.CountGroups() {
		group := budget.Group{Weights: base.plan.ListGroupWeights(groupIndex)}
		if slices.ContainsFunc(group.Weights, func(w plan.Weight) bool { return !w.IsUpgradable }) {
			continue
		}
		kind := group.DescribeKind()
		if _, isKnown := upgradesByKind[kind]; !isKnown {
			upgradesByKind[kind] = s.tryUpgrades(base, group, groupIndex)
		}
		group.Upgrades = upgradesByKind[kind]
		groups = append(groups, group)
	}
	return groups
}

// tryUpgrades omits the schemes that the plan or one of base's loaders rejects.
func (s *Source) tryUpgrades(base *View, group budget.Group, groupIndex int) (upgrades []budget.Upgrade) {
	for _, scheme := range base.plan.ListUpgradeSchemes(group.Weights[0].Encoder) {
		view, err := s.buildUpgradedView(base.plan.Recipe(), map[string][]string{scheme: group.ListSelectors()}, layout.BuildConfigs)
		if err != nil || !view.hasLoadersOf(base) {
			continue
		}
		upgrade := budget.Upgrade{Scheme: scheme}
		for _, weight := range view.plan.ListGroupWeights(groupIndex) {
			upgrade.Encoders = append(upgrade.Encoders, weight.Encoder)
		}
		upgrades = append(upgrades, upgrade)
	}
	return upgrades
}

func (v *View) noteUnusedSize() []string {
	if float64(v.size) >= minUsedShare*float64(v.maxSize) {
		return nil
	}
	return []string{fmt.Sprintf("the view uses %s of the maximum size of %s: no further upgrade lowers its error, fits and is accepted by its loaders",
		units.FormatSize(v.size), units.FormatSize(v.maxSize))}
}

// formatChosenRecipe returns "" unless the view has a maximum size.
func (v *View) formatChosenRecipe() string {
	if v.maxSize == 0 {
		return ""
	}
	return recipe.FormatYAML([]byte(jsonedit.Document(v.layout.Provenance).Get("recipe").Raw))
}
