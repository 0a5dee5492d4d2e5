// Package compare measures how the decoded values of checkpoint B differ from
// those of checkpoint A, whatever their encodings and sharding.
//
// A weight and its scales count as one tensor, and each expert of a stack counts as
// a separate tensor. The metrics do not depend on the number of cores.
package compare

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"qfs/internal/checkpoint"
	"qfs/internal/progress"
	"qfs/quant"
)

// Result is the comparison of two checkpoints.
type Result struct {
	// Total covers the float tensors that have the same shape on both sides, excluding
	// activation scales.
	Total quant.Difference
	// Tensors and Kinds are sorted by descending severity.
	Tensors       []*Tensor
	Kinds         []*Kind
	ConfigChanges []ConfigChange
	// KeepPatterns contains the --keep patterns that leave the outliers unquantized.
	KeepPatterns []string
	// Omitted names the tensors of A for which the file format of B has no use.
	Omitted []string
	// SizeA and SizeB are the total shard sizes in bytes.
	SizeA, SizeB int64
}

// Kind aggregates the tensors whose names differ only in their numeric components.
type Kind struct {
	// Name has a * for each numeric component.
	Name string
	quant.Difference
	TensorCount, FlaggedCount int
	Worst                     *Tensor
}

// Checkpoints compares b with a on all cores.
func Checkpoints(a, b *checkpoint.Checkpoint, reporter progress.Reporter) (*Result, error) {
	return FoldedCheckpoints(a, b, nil, reporter)
}

// FoldedCheckpoints is [Checkpoints] for a b in which scales are folded.
func FoldedCheckpoints(a, b *checkpoint.Checkpoint, folded FoldedValues, reporter progress.Reporter) (*Result, error) {
	if err := errors.Join(a.CheckDecodable(), b.CheckDecodable()); err != nil {
		return nil, err
	}
	pairs, err := matchTensors(a, b)
	if err != nil {
		return nil, err
	}
	folded.apply(pairs)
	result := &Result{ConfigChanges: compareConfigs(a, b), SizeA: sumShardSizes(a), SizeB: sumShardSizes(b)}
	if err := result.measurePairs(pairs, reporter); err != nil {
		return nil, err
	}
	result.rankTensors()
	return result, nil
}

// measurePairs sets Total, KeepPatterns and Tensors, in the order of pairs.
func (r *Result) measurePairs(pairs []*pair, reporter progress.Reporter) error {
	if err := measureAll(pairs, reporter); err != nil {
		return err
	}
	r.Tensors = make([]*Tensor, len(pairs))
	for i, pair := range pairs {
		pair.classifyPair()
		r.Tensors[i] = pair.Tensor
		if pair.isInTotal {
			r.Total.Add(pair.Difference)
		}
	}
	r.KeepPatterns = buildKeepPatterns(pairs)
	return nil
}

// rankTensors sorts Tensors and sets Kinds.
func (r *Result) rankTensors() {
	slices.SortFunc(r.Tensors, compareBySeverity)
	r.Kinds = groupByKind(r.Tensors)
}

// CountByStatus returns the number of tensors with the given status.
func (r *Result) CountByStatus(status Status) (count int) {
	for _, tensor := range r.Tensors {
		if tensor.Status == status {
			count++
		}
	}
	return count
}

// CountExceeding returns the number of tensors that have a mismatch or a relative
// error above maxError. If maxError is 0, it counts every tensor that is not Equal.
func (r *Result) CountExceeding(maxError float64) (count int) {
	for _, tensor := range r.Tensors {
		if tensor.Status != Equal && (maxError == 0 || !(tensor.RelError() <= maxError)) {
			count++
		}
	}
	return count
}

func sumShardSizes(c *checkpoint.Checkpoint) (size int64) {
	for _, shard := range c.Shards {
		size += shard.Size
	}
	return size
}

func compareBySeverity(a, b *Tensor) int {
	if a.Status != b.Status {
		return cmp.Compare(b.Status, a.Status)
	}
	return cmp.Or(cmp.Compare(b.GetRankingError(), a.GetRankingError()), strings.Compare(a.Name, b.Name))
}

// groupByKind preserves the order of tensors, so each kind ranks by its worst
// tensor.
func groupByKind(tensors []*Tensor) []*Kind {
	var kinds []*Kind
	byName := map[string]*Kind{}
	for _, tensor := range tensors {
		name := getKindName(tensor.Name)
		kind := byName[name]
		if kind == nil {
			kind = &Kind{Name: name, Worst: tensor}
			byName[name], kinds = kind, append(kinds, kind)
		}
		kind.Add(tensor.Difference)
		kind.TensorCount++
		if tensor.Status >= Outlier {
			kind.FlaggedCount++
		}
	}
	return kinds
}

// getKindName returns the name of a tensor's [Kind].
func getKindName(tensor string) string {
	components := strings.Split(strings.TrimSuffix(tensor, weightSuffix), ".")
	for i, component := range components {
		if isNumber(component) {
			components[i] = "*"
		}
	}
	return strings.Join(components, ".")
}

// cutLayerIndex splits name around its first numeric component, the layer index. If
// there is none, before is the whole name.
func cutLayerIndex(name string) (before, layer, after string) {
	offset := 0
	for component := range strings.SplitSeq(name, ".") {
		if isNumber(component) {
			return name[:offset], component, name[offset+len(component):]
		}
		offset += len(component) + 1
	}
	return name, "", ""
}

func isNumber(component string) bool {
	return component != "" && strings.Trim(component, "0123456789") == ""
}
