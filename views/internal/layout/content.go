package layout

import (
	"bytes"
	"encoding/binary"

	"qfs/internal/checkpoint"
	"qfs/internal/format"
	"qfs/quant"
	"qfs/views/internal/plan"
	"qfs/views/internal/tile"
)

// buildExtents returns the content of a rewritten shard.
func (s *safetensorsContainer) buildExtents(shard *checkpoint.Shard) extentList {
	builder := shardBuilder{plan: s.plan}
	builder.listTensors(shard)
	builder.renderHeader(shard)
	extents := make(extentList, 0, 1+len(builder.tensors)).add(int64(len(builder.header)), bytes.NewReader(builder.header))
	for i := range builder.tensors {
		extents = s.appendTensor(extents, &builder.tensors[i])
	}
	return extents
}

func (s *safetensorsContainer) appendTensor(extents extentList, tensor *outputTensor) extentList {
	if original := tensor.original; original != nil {
		if matrix := s.plan.Importance.FindFoldedTensor(original); matrix != nil {
			return s.appendCast(extents, format.ToFloatElem(tensor.DType), matrix)
		}
		if original.DType == tensor.DType && !original.IsComputed() {
			return extents.add(original.Size, sourceRange{original.Shard.File, original.Offset})
		}
		return s.appendCast(extents, format.ToFloatElem(tensor.DType), original.ListMatrices()...)
	}

	m := tensor.module
	if restack := s.plan.GetRestack(m); restack != nil {
		return s.appendCast(extents, quant.BF16, restack.ListMatrices()...)
	}
	decision := s.plan.GetDecision(m)
	target := decision.OutputTarget()
	conversion := tile.NewConversion(s.plan.Importance.GetMatrix(m), target)
	conversion.Encoder.ModelElem = s.plan.GetModelElem()
	conversion.IsRepack = decision.Action == plan.ActionRepack
	if target.NeedsTensorMax() && !conversion.IsRepack {
		conversion.ScaleGroup = s.converter.GetScaleGroup(s.plan.Importance.ReplaceMatrices(s.plan.ListGlobalScaleGroup(m)), target.Format)
	}
	switch {
	case tensor.part == format.PartShape:
		shape := binary.LittleEndian.AppendUint64(nil, uint64(m.RowCount))
		return extents.add(tensor.Size, bytes.NewReader(binary.LittleEndian.AppendUint64(shape, uint64(m.ColumnCount))))
	case tensor.part == format.PartGlobalScale:
		return extents.add(tensor.Size, conversion.ScaleGroup)
	case !plan.StaysStacked(m.Stack, target):
		return extents.add(tensor.Size, s.converter.NewReader(conversion, tensor.part))
	}
	for expert := range m.Stack.ExpertCount {
		conversion.Matrix = s.plan.GetEncodedExpert(m.Stack, expert, target)
		extents = extents.add(tensor.Size/int64(m.Stack.ExpertCount), s.converter.NewReader(conversion, tensor.part))
	}
	return extents
}

// appendCast appends the values of matrices as floats of type elem.
func (s *safetensorsContainer) appendCast(extents extentList, elem quant.Elem, matrices ...checkpoint.Matrix) extentList {
	for _, matrix := range matrices {
		rowCount, columnCount := matrix.Shape()
		conversion := tile.NewConversion(matrix, format.GetBF16Target(false))
		conversion.Encoder.Code = elem
		extents = extents.add(int64(rowCount)*int64(elem.Bytes(columnCount)), s.converter.NewReader(conversion, format.PartCodes))
	}
	return extents
}
