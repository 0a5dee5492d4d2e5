package recipe

import (
	"os"
	"testing"
)

func TestScaleIsSplitFromTheAdapter(t *testing.T) {
	t.Chdir(t.TempDir())
	if err := os.Mkdir("run-12:30", 0o755); err != nil {
		t.Fatal(err)
	}
	for text, expected := range map[string]Adapter{
		"a":                    {Location: "a", Scale: 1},
		"a:b/c:-.5":            {Location: "a:b/c", Scale: -0.5},
		"a:nan":                {Location: "a:nan", Scale: 1},
		"run-12:30":            {Location: "run-12:30", Scale: 1},
		"run-12:30:2":          {Location: "run-12:30", Scale: 2},
		"hf://org/name@2":      {Location: "hf://org/name@2", Scale: 1},
		"hf://org/name@v:1e-1": {Location: "hf://org/name@v", Scale: 0.1},
	} {
		if actual, err := parseAdapter(text, expandHome); err != nil || actual != expected {
			t.Errorf("%s: got %+v and error %v, expected %+v", text, actual, err, expected)
		}
	}
	for _, text := range []string{"", ":2", "a:1e999"} {
		if _, err := parseAdapter(text, expandHome); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}
