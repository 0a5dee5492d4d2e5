package checkpoint

import (
	"cmp"

	"qfs/tensorcodec"
)

// WeightName returns the name that the module's tensor would have, unquantized and unstacked.
func (m *Module) WeightName() string { return m.Name + ".weight" }

// ModelDType returns the dtype that the tensor has in the model. It differs from DType
// only for a tensor that replaces one of the source.
func (t *Tensor) ModelDType() tensorcodec.DType { return cmp.Or(t.replacedDType, t.DType) }

// IsReplaced reports whether the tensor is not the source's own.
func (t *Tensor) IsReplaced() bool { return t.replacedDType != 0 }

// IsComputed reports whether the tensor's stored bytes are not those that it has in the model.
func (t *Tensor) IsComputed() bool {
	if modules := t.Modules(); len(modules) > 0 && modules[0].IsPatched() {
		return true
	}
	return t.patched != nil || t.ModelDType() != t.DType
}

// ListMatrices returns the values of a float tensor, in byte order.
func (t *Tensor) ListMatrices() []Matrix {
	switch {
	case !t.IsComputed() || t.Storage() == nil:
		return []Matrix{NewFlatMatrix(t)}
	case t.Stack != nil:
		return t.Stack.experts[:t.Stack.ExpertCount]
	}
	return []Matrix{t.Module.Matrix}
}
