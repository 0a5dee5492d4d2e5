package modelcard

import (
	"maps"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
)

var hubConversion = Conversion{Repository: "org/model", Commit: "abc", Relation: "quantized", Summary: "It is small.", Command: "qfs export"}

func splitCard(t *testing.T, card []byte) (metadata map[string]string, body string) {
	t.Helper()
	parts := strings.SplitN(string(card), "---\n", 3)
	if len(parts) != 3 || parts[0] != "" {
		t.Fatalf("the card has no metadata:\n%s", card)
	}
	if err := yaml.Unmarshal([]byte(parts[1]), &metadata); err != nil {
		t.Fatal(err)
	}
	return metadata, parts[2]
}

func TestUpdateSetsMetadataAndKeepsTheText(t *testing.T) {
	const text = "# Title\n\n---\n\nText: é\n"
	const card = "---\nlicense: mit\nbase_model: org/parent\nbase_model_relation: finetune\n---\n" + text
	withParent := map[string]string{"license": "mit", "original_base_model": "org/parent"}
	for name, testCase := range map[string]struct {
		card, text       string
		expectedMetadata map[string]string
	}{
		"clean":           {card, text, withParent},
		"byte order mark": {"\ufeff" + card, text, withParent},
		"CRLF":            {strings.ReplaceAll(card, "\n", "\r\n"), strings.ReplaceAll(text, "\n", "\r\n"), withParent},
		"no metadata":     {text, text, nil},
		"empty metadata":  {"---\n---\n" + text, text, nil},
		"only metadata":   {"---\nlicense: mit\n---", "", map[string]string{"license": "mit"}},
	} {
		updated, err := Update([]byte(testCase.card), hubConversion)
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		expected := map[string]string{"base_model": "org/model", "base_model_relation": "quantized"}
		maps.Copy(expected, testCase.expectedMetadata)
		metadata, body := splitCard(t, updated)
		if !maps.Equal(metadata, expected) || !strings.HasSuffix(body, "the original.\n\n"+testCase.text) || !strings.Contains(body, "org/model/tree/abc") {
			t.Errorf("%s: expected the metadata %v, a section and the text:\n%s", name, expected, updated)
		}
	}
}

func TestUpdateKeepsMultilineValuesAndComments(t *testing.T) {
	const card = "---\n# First\n\nprompt: >-\n  one\n  two\n\n   - three\n  four\nterms: >\n  five\n\n  six\n# Last\n---\n"
	for _, lineEnding := range []string{"\n", "\r\n"} {
		updated, err := Update([]byte(strings.ReplaceAll(card, "\n", lineEnding)), hubConversion)
		if err != nil {
			t.Fatal(err)
		}
		metadata, _ := splitCard(t, updated)
		hasComments := strings.Contains(string(updated), "# First\n") && strings.Contains(string(updated), "# Last\n")
		if metadata["prompt"] != "one two\n\n - three\nfour" || metadata["terms"] != "five\nsix\n" || !hasComments {
			t.Errorf("with the line ending %q, expected the same values and comments:\n%s", lineEnding, updated)
		}
	}
}

func TestUpdateOfAConvertedCardKeepsBothSections(t *testing.T) {
	first, _ := Update([]byte("---\nbase_model: org/parent\n---\nText"), hubConversion)
	second, _ := Update(first, Conversion{Relation: "quantized", Summary: "It is smaller."})
	metadata, body := splitCard(t, second)
	expected := map[string]string{"original_base_model": "org/parent", "base_model_relation": "quantized"}
	if !maps.Equal(metadata, expected) || !strings.Contains(body, hubConversion.Summary) || !strings.Contains(body, "set `base_model`") {
		t.Errorf("expected the metadata %v and two sections:\n%s", expected, second)
	}
}

func TestUpdateRejectsUnreadableCards(t *testing.T) {
	for card, expected := range map[string]string{"---\na: [\n---\n": "metadata is invalid", "---\n- a\n---\n": "a mapping", "\xff\xfe#\x00": "UTF-8"} {
		if _, err := Update([]byte(card), hubConversion); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%q: got %v, expected %q", card, err, expected)
		}
	}
}

func FuzzUpdate(f *testing.F) {
	f.Add([]byte("---\nbase_model: &a [x]\nb: *a\n---\nText"))
	f.Fuzz(func(t *testing.T, card []byte) {
		if updated, err := Update(card, hubConversion); err == nil && !strings.Contains(string(updated), hubConversion.Summary) {
			t.Errorf("the section is missing:\n%s", updated)
		}
	})
}
