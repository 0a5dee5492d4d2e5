package budget

import (
	"qfs/internal/checkpoint"
	"qfs/internal/family"
	"qfs/internal/namerange"
)

// lastLayers maps the prefix of each stack of layers to the index of its last layer.
type lastLayers map[string]int

func findLastLayers(groups []Group) lastLayers {
	indexes := lastLayers{}
	for _, group := range groups {
		prefix, index, _, _ := namerange.CutFirstNumber(group.Weights[0].Module.Name)
		indexes[prefix] = max(indexes[prefix], index)
	}
	return indexes
}

// estimateSensitivity returns how much a relative error in m changes the model's output,
// compared with one in a middle layer's query projection. docs/max-size.md has the source
// of the factors.
func (l lastLayers) estimateSensitivity(m *checkpoint.Module) float64 {
	sensitivity := 2.0
	switch m.Role {
	case family.Head, family.Embedding:
		return 50
	case family.Attention:
		sensitivity = 1
	}
	if _, leaf := family.SplitName(m.Name); leaf == "v_proj" || leaf == "down_proj" || leaf == "w2" {
		sensitivity *= 2
	}
	if prefix, index, _, isLayer := namerange.CutFirstNumber(m.Name); isLayer && m.Role != family.Attention {
		distance := 1 + min(index, max(l[prefix]-index, 0))
		sensitivity *= 1 + 4/float64(distance*distance)
	}
	return sensitivity
}
