package family

import (
	"iter"
	"maps"
	"slices"
	"strings"
)

// mistralNativeType is the table's name for checkpoints in Mistral's native format.
const mistralNativeType = "mistral-native"

// Settings are the parts of a checkpoint that select its architecture.
type Settings struct {
	// TextModelType is that of a nested language model, or "".
	ModelType, TextModelType string
	// PartTypes has the types of an encoder-decoder model's "encoder" and "decoder".
	PartTypes  map[string]string
	LayerCount int
	// HasMistralParams means that the checkpoint has params.json.
	HasMistralParams bool
	TensorNames      iter.Seq[string]
}

// Architecture is what qfs knows about one checkpoint's model type.
type Architecture struct {
	// Type is the config's model_type, or "mistral-native".
	Type       string
	Flags      Flag
	LayerCount int
	Stacks     []*StackLayout
	// UnstoredNames are the linear layers that some model class builds even if the
	// checkpoint has no tensor for them, such as tied heads.
	UnstoredNames []string
	// TiedNames are the heads, among UnstoredNames, that may share the embedding's tensor.
	TiedNames []string
	// TowerRoots are the names in transformers of vision and audio towers.
	TowerRoots []string

	facts, textFacts *typeFacts
	// parts is keyed like Settings.PartTypes.
	parts map[string]*Architecture
	// languageModelRoot is "" unless the checkpoint nests its language model.
	languageModelRoot string
}

// FindArchitecture looks up a checkpoint's model type. For a type outside the
// table, the result classifies modules by their names alone.
func FindArchitecture(settings Settings) *Architecture {
	a := &Architecture{Type: settings.ModelType, LayerCount: settings.LayerCount, textFacts: &typeFacts{}}
	for name := range settings.TensorNames {
		if settings.HasMistralParams && strings.HasPrefix(name, "layers.") && strings.Contains(name, ".attention.w") {
			a.Type = mistralNativeType
		}
		for _, root := range languageModelRoots {
			if strings.HasPrefix(name, root) {
				a.languageModelRoot = root
			}
		}
	}
	a.facts = findTypeFacts(a.Type)
	if settings.TextModelType != "" && settings.TextModelType != a.Type {
		a.textFacts = findTypeFacts(settings.TextModelType)
	}
	a.Flags, a.UnstoredNames, a.TowerRoots = a.facts.flags, a.facts.unstoredNames, a.facts.towerRoots
	if a.Stacks = a.facts.stacks; a.Stacks == nil {
		a.Stacks = a.textFacts.stacks
		a.Flags |= a.textFacts.flags & ExpertsAsLinears
	}
	a.TiedNames, a.parts = a.facts.tiedNames, map[string]*Architecture{}
	for _, prefix := range slices.Sorted(maps.Keys(settings.PartTypes)) {
		part := FindArchitecture(Settings{ModelType: settings.PartTypes[prefix], TensorNames: slices.Values([]string{})})
		a.parts[prefix] = part
		for _, name := range part.UnstoredNames {
			a.UnstoredNames = append(a.UnstoredNames, prefix+"."+name)
		}
		for _, name := range part.TiedNames {
			a.TiedNames = append(a.TiedNames, prefix+"."+name)
		}
	}
	return a
}

// IsVerified reports whether the table has the model type, and those of its parts.
func (a *Architecture) IsVerified() bool {
	for _, part := range a.parts {
		if !part.IsVerified() {
			return false
		}
	}
	return a.facts.flags != 0
}
