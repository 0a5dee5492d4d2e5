package views

import (
	"slices"

	"qfs/gguf"
	"qfs/views/internal/compat"
	"qfs/views/internal/layout"
	"qfs/views/internal/plan"
)

// ggufPlan is the plan of a view for llama.cpp.
type ggufPlan struct{ *plan.GGUFPlan }

func (s *Source) loadGGUFMetadata() (*layout.GGUFMetadata, error) {
	model, err := s.describeGGUF()
	if err != nil {
		return nil, err
	}
	entries, sideFiles, err := model.ReadMetadata()
	for i, entry := range entries {
		if texts, ok := entry.Value.([]string); ok {
			entries[i].Value = gguf.EncodeStrings(texts)
		}
	}
	return &layout.GGUFMetadata{Entries: entries, SideFiles: sideFiles}, err
}

func (s *Source) buildGGUFView(r *Recipe) (*View, error) {
	model, err := s.describeGGUF()
	if err != nil {
		return nil, err
	}
	// The metadata's error is cached, so it precedes the plan, which each view repeats.
	metadata, err := s.readGGUFMetadata()
	if err != nil {
		return nil, err
	}
	p, err := plan.BuildGGUF(s.checkpoint, model, r)
	if err != nil {
		return nil, err
	}
	if p, err = applyImatrix(s, p); err != nil {
		return nil, err
	}
	files, err := layout.BuildGGUF(p, metadata, s.converter)
	if err != nil {
		return nil, err
	}
	return newView(s, ggufPlan{p}, files), nil
}

func (p ggufPlan) listTreatments() (treatments []Treatment, treatmentIndexes []int) {
	// A module can be split into tensors of different types.
	tensorsByModule := make([][]*plan.GGUFTensor, len(p.Checkpoint.Modules))
	for i := range p.Tensors {
		tensor := &p.Tensors[i]
		for _, part := range tensor.Parts {
			hasSameType := func(other *plan.GGUFTensor) bool { return other.Type == tensor.Type }
			if m := part.Module; m != nil && !slices.ContainsFunc(tensorsByModule[m.Index], hasSameType) {
				tensorsByModule[m.Index] = append(tensorsByModule[m.Index], tensor)
			}
		}
	}
	for _, m := range p.Checkpoint.Modules {
		treatment := describeGGUFTreatment(describeSource(m), tensorsByModule[m.Index])
		treatment.addImportanceUse(p.Importance.GetUse(m))
		index := slices.Index(treatments, treatment)
		if index < 0 {
			index, treatments = len(treatments), append(treatments, treatment)
		}
		treatmentIndexes = append(treatmentIndexes, index)
	}
	return treatments, treatmentIndexes
}

func describeGGUFTreatment(from string, tensors []*plan.GGUFTensor) Treatment {
	if len(tensors) == 0 {
		return Treatment{From: from, Reason: "llama.cpp does not use it"}
	}
	treatment := Treatment{From: from, To: tensors[0].Type.String(), Reason: tensors[0].Reason}
	for _, tensor := range tensors[1:] {
		treatment.To += " and " + tensor.Type.String()
	}
	treatment.Converts = treatment.To != from
	return treatment
}

func (ggufPlan) describeLoaders([]compat.Status) (accepting, rejecting []string) {
	return []string{"llama.cpp"}, []string{}
}

// GGUFTensor is the location of a tensor in a GGUF view.
type GGUFTensor = gguf.Location

// GGUFTensors returns the tensors of a GGUF view, sorted by name, and nil for any other view.
func (v *View) GGUFTensors() (tensors []GGUFTensor) {
	if !v.plan.Recipe().IsGGUF() {
		return nil
	}
	for _, t := range v.layout.ListTensors() {
		tensors = append(tensors, GGUFTensor{Name: t.Name, Type: t.Type, File: t.Shard, Offset: t.Offset, Size: t.Size})
	}
	return tensors
}
