package lora

import (
	"strings"
	"testing"

	"qfs/internal/jsonedit"
)

func parseSettings(settings string) (*config, error) {
	return parseConfig([]byte(`{"peft_type": "LORA", ` + settings + `}`))
}

func TestScalingFollowsTheFirstMatchingPattern(t *testing.T) {
	c, err := parseSettings(`"r": 16, "lora_alpha": 32, "use_rslora": true, "future_key": null, "target_modules": "(?!vision).*",
		"rank_pattern": {"1.q_proj": 9, "proj": 1, "^layers\\.\\d+\\.[qk]_proj": 64, "1.q_proj": 4}, "alpha_pattern": {"k_proj": 8}`)
	if err != nil {
		t.Fatal(err)
	}
	for name, expected := range map[string][2]float64{
		"layers.1.q_proj": {4, 16}, "layers.11.q_proj": {64, 4}, "layers.1.k_proj": {64, 1}, "model.layers.2.q_proj": {16, 8},
	} {
		if rank, scale := c.getScaling(name); [2]float64{float64(rank), scale} != expected {
			t.Errorf("%s: got rank %d and scale %g, expected %v", name, rank, scale, expected)
		}
	}
}

func TestSettingsThatChangeTheResultAreRejectedByName(t *testing.T) {
	for _, setting := range []string{
		`"peft_type": "IA3"`, `"r": 0`, `"r": 1.5`, `"lora_alpha": "16"`, `"use_dora": "true"`, `"modules_to_save": "lm_head"`,
		`"init_lora_weights": "pissa_niter_4"`, `"init_lora_weights": "loftq"`, `"alora_invocation_tokens": [1]`, `"use_qalora": true`,
		`"layer_replication": [[0, 1]]`, `"kasa_config": {"beta": 1}`, `"future_key": 1`, `"rank_pattern": {"q_proj": -1}`,
		`"rank_pattern": {"(?!a).*": 1}`, `"alpha_pattern": {"a{,2}": 1}`, `"alpha_pattern": {"[[:alpha:]]": 1}`,
	} {
		if _, err := parseSettings(setting); err == nil || !strings.Contains(err.Error(), strings.Split(setting, `"`)[1]) {
			t.Errorf("%s: got error %v, expected it to name the key", setting, err)
		}
	}
}

func FuzzConfig(f *testing.F) {
	f.Add([]byte(`{"peft_type": "LORA", "r": 4, "rank_pattern": {"q_proj": 2, "[a-k]_proj": 3}, "loftq_config": {}, "modules_to_save": ["a"]}`), "a.k_proj")
	f.Fuzz(func(t *testing.T, text []byte, name string) {
		text, err := jsonedit.ParseLenient(text)
		if err != nil {
			return
		}
		if c, err := parseConfig(text); err == nil {
			if rank, _ := c.getScaling(name); rank < 1 || rank > maxRank {
				t.Errorf("accepted rank %d", rank)
			}
		}
	})
}
