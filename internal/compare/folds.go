package compare

import "qfs/internal/checkpoint"

// FoldedValues has, by [Tensor.Name], the values that tensors of A have after the folds
// of B. A fold does not change the model's function, so B is measured against these.
type FoldedValues map[string]checkpoint.Matrix

func (f FoldedValues) apply(pairs []*pair) {
	for _, p := range pairs {
		if values := f[p.Name]; values != nil && p.rowCount > 0 {
			p.a.matrix, p.IsFolded = values, true
		}
	}
}

// CountFolded returns the number of tensors that were compared after a fold.
func (r *Result) CountFolded() (count int) {
	for _, tensor := range r.Tensors {
		if tensor.IsFolded {
			count++
		}
	}
	return count
}
