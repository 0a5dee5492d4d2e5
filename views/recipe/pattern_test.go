package recipe

import "testing"

func TestPatternMatchesModuleName(t *testing.T) {
	const module = "model.layers.12.mlp.up_proj"
	for text, expected := range map[string]bool{
		module: true, "*.up_proj": true, "model.*_proj": true, "*.layers.1?.*": true, "*.1[0-2].*": true, `re:\.1\d\.mlp`: true, "*": true,
		"up_proj": false, "*.mlp": false, "layers.*": false, "*.layers.1.*": false, "*.1[!2].*": false, "model?layers.12.mlp": false, "*+up_proj": false,
	} {
		pattern, err := compilePattern(text, "")
		if err != nil {
			t.Fatal(err)
		}
		if actual := pattern.Matches(module); actual != expected {
			t.Errorf("%s: got %v", text, actual)
		}
	}
}
