package transform

import "qfs/internal/checkpoint"

// TraceColumns returns the column of source that each column of result comes from. It
// returns false unless result is source, or was derived from it without a transposition.
func TraceColumns(result, source checkpoint.Matrix) (getSourceColumn IndexMap, ok bool) {
	if result == source {
		return func(column int) int { return column }, true
	}
	switch m := result.(type) {
	case *rowSelection:
		return TraceColumns(m.Matrix, source)
	case *rowClearing:
		return TraceColumns(m.Matrix, source)
	case *valueMapping:
		return TraceColumns(m.Matrix, source)
	case *columnPermutation:
		getInnerColumn, ok := TraceColumns(m.Matrix, source)
		return func(column int) int {
			return getInnerColumn(m.getSourceGroup(column/m.groupWidth)*m.groupWidth + column%m.groupWidth)
		}, ok
	}
	return nil, false
}
