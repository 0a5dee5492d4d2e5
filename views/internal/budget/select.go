// Package budget spends a number of bytes on higher precision, where that lowers a
// view's error most. Its results are the same on every machine.
package budget

import (
	"cmp"
	"slices"
)

// Option is one encoding of a group of weights.
type Option struct {
	// Scheme is the value for a recipe's rule. It is empty for the view's own encoding.
	Scheme string
	Size   int64
	Error  float64
}

// step replaces a group's option by the next one that is worth its size.
type step struct {
	groupIndex int
	from, to   *Option
}

func (s step) getCost() int64 { return s.to.Size - s.from.Size }

func (s step) getGainPerByte() float64 { return (s.from.Error - s.to.Error) / float64(s.getCost()) }

// Selector chooses one option for each group.
type Selector struct {
	groups [][]Option
	// steps are sorted by decreasing gain per byte.
	steps []step
}

// NewSelector takes the options of each group: the view's own, and then larger ones by size.
func NewSelector(groups [][]Option) *Selector {
	s := &Selector{groups: groups}
	for groupIndex, options := range groups {
		s.steps = append(s.steps, listSteps(groupIndex, options)...)
	}
	slices.SortStableFunc(s.steps, func(a, b step) int { return cmp.Compare(b.getGainPerByte(), a.getGainPerByte()) })
	return s
}

// listSteps follows the lower convex hull of error over size, on which each step gains
// less per byte than the one before.
func listSteps(groupIndex int, options []Option) (steps []step) {
	last := &options[0]
	for i := 1; i < len(options); i++ {
		next := step{groupIndex, last, &options[i]}
		if next.getCost() <= 0 || next.to.Error >= last.Error {
			continue
		}
		for len(steps) > 0 && steps[len(steps)-1].getGainPerByte() < next.getGainPerByte() {
			next.from, steps = steps[len(steps)-1].from, steps[:len(steps)-1]
		}
		steps, last = append(steps, next), next.to
	}
	return steps
}

// Select returns the option of each group, which together add usedBytes, at most spareBytes.
func (s *Selector) Select(spareBytes int64) (selected []*Option, usedBytes int64) {
	for _, options := range s.groups {
		selected = append(selected, &options[0])
	}
	for _, next := range s.steps {
		if selected[next.groupIndex] == next.from && usedBytes+next.getCost() <= spareBytes {
			selected[next.groupIndex], usedBytes = next.to, usedBytes+next.getCost()
		}
	}
	return selected, usedBytes
}
