package app

import (
	"qfs/internal/checkpoint"
	"qfs/internal/compare"
	"qfs/internal/format"
	"qfs/internal/ggufmodel"
	"qfs/internal/progress"
	"qfs/source"
	"qfs/views"
)

// compareGGUFView reads the view's files, and compares each part of a tensor with
// the source's values in the same arrangement.
func compareGGUFView(original *checkpoint.Checkpoint, view *views.View, reporter progress.Reporter) (*compare.Result, error) {
	model, err := ggufmodel.Describe(original)
	if err != nil {
		return nil, err
	}
	files, locations := map[string]source.File{}, map[string]views.GGUFTensor{}
	for _, location := range view.GGUFTensors() {
		if locations[location.Name] = location; files[location.File] != nil {
			continue
		}
		file, err := source.OpenFile(view, location.File)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		files[location.File] = file
	}
	var segments []compare.Segment
	for _, tensor := range model.Tensors {
		location := locations[tensor.Name]
		segment := compare.Segment{Type: format.FindGGMLTarget(location.Type).Code, File: files[location.File], Offset: location.Offset}
		for _, part := range tensor.Parts {
			if segment.Name, segment.Values = part.SourceName(), part.Matrix; part.Module != nil {
				segment.Name += ".weight"
			}
			if segment.Name != "" {
				segments = append(segments, segment)
			}
			rowCount, columnCount := part.Matrix.Shape()
			segment.Offset += int64(segment.Type.Bytes(rowCount * columnCount))
		}
	}
	return compare.Segments(original, segments, view.Size(), reporter)
}
