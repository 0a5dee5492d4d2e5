package checkpoint

import (
	"qfs/quant"
	"qfs/source"
)

// FindStoredValues returns the location of a matrix's values, if the source stores them
// as one range of elements of type elem. file is nil otherwise.
func FindStoredValues(matrix Matrix, elem quant.Elem) (file *File, offset int64) {
	m, ok := matrix.(*storedMatrix)
	if !ok || m.storage.IsQuantized() || m.storage.Code != elem {
		return nil, 0
	}
	values := m.storage.getCodeRange(m.expert, m.firstRow, m.rowCount)
	return values.tensor.Shard.File, values.tensor.Offset + values.offset
}

// RowSelection is a matrix whose rows are copies of some rows of another.
type RowSelection interface{ GetRowSource() Matrix }

// HasCheapRowReads reports whether matrix is read from one range of floats in a local file.
// A short read of any other matrix can cost as much as a long one.
func HasCheapRowReads(matrix Matrix) bool {
	if patched, ok := matrix.(*patchedMatrix); ok {
		return !patched.isTransposed && HasCheapRowReads(patched.Matrix)
	}
	if selection, ok := matrix.(RowSelection); ok {
		return HasCheapRowReads(selection.GetRowSource())
	}
	stored, _ := matrix.StoredFormat()
	file, _ := FindStoredValues(matrix, stored.Code)
	if file == nil {
		return false
	}
	_, isLocal := file.Source.(source.Local)
	return isLocal
}
