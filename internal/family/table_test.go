package family

import (
	"slices"
	"strings"
	"testing"
)

func TestEveryRecordParsesAndClassifies(t *testing.T) {
	typeCount := 0
	for paragraph := range strings.SplitSeq(tableText, "\n\n") {
		title, _, _ := strings.Cut(paragraph, "\n")
		names, isType := strings.CutPrefix(title, "type ")
		if !isType {
			continue
		}
		typeCount += len(strings.Fields(names))
		architecture := FindArchitecture(Settings{ModelType: strings.Fields(names)[0], LayerCount: 2, TensorNames: slices.Values([]string{})})
		classifier := architecture.NewClassifier()
		for _, r := range architecture.facts.records {
			name := strings.ReplaceAll(strings.Join(r.components, "."), storedIndex, "7")
			if r.class.Role == RoutedExpert {
				name += ".3.up_proj"
			}
			class := classifier.Classify(name)
			if r.class.Role != Unknown && class.Role != r.class.Role && class.Role != NeverQuantized {
				t.Errorf("%s: %s has the role %q, expected %q", names, name, class.Role, r.class.Role)
			}
			for _, alias := range class.GetAliases(name).List(name) {
				if strings.ContainsAny(alias, storedIndex+offsetIndex) {
					t.Errorf("%s: the alias %s of %s has an unfilled placeholder", names, alias, name)
				}
			}
		}
	}
	if typeCount < 600 {
		t.Errorf("the table has %d model types, expected at least 600", typeCount)
	}
}

func TestUnlistedModulesUseTheirContext(t *testing.T) {
	for _, test := range []struct {
		settings Settings
		module   string
		role     Role
		alias    string
	}{
		// A nested language model of another type than the table's default.
		{Settings{ModelType: "llava", TextModelType: "phi3"}, "language_model.model.layers.2.self_attn.qkv_proj", Attention, "model.language_model.layers.2.self_attn.qkv_proj"},
		{Settings{ModelType: "llava", TextModelType: "opt"}, "language_model.model.decoder.layers.2.fc1", MLP, "language_model.decoder.layers.2.fc1"},
		// A checkpoint saved from the base class.
		{Settings{ModelType: "bert"}, "encoder.layer.2.output.dense", MLP, "bert.encoder.layer.2.output.dense"},
		{Settings{ModelType: "qwen2_vl"}, "visual.new_block.2.down_proj", Tower, "model.visual.new_block.2.down_proj"},
		{Settings{ModelType: "remote"}, "llm.model.layers.2.mlp.up_proj", MLP, "llm.model.layers.2.mlp.gate_up_proj"},
		{Settings{ModelType: "remote"}, "sensor.layers.2.attn.out_proj", Tower, "model.sensor.layers.2.attn.out_proj"},
	} {
		test.settings.TensorNames = slices.Values([]string{test.module + ".weight"})
		if test.settings.ModelType == "remote" {
			test.settings.TensorNames = slices.Values([]string{"llm.model.norm.weight"})
		}
		class := FindArchitecture(test.settings).NewClassifier().Classify(test.module)
		if aliases := class.GetAliases(test.module).List(test.module); class.Role != test.role || !slices.Contains(aliases, test.alias) {
			t.Errorf("%s has the role %q and the aliases %q, expected %q and %s", test.module, class.Role, aliases, test.role, test.alias)
		}
	}
}
