package jsonedit

import (
	"encoding/json"
	"strings"
	"testing"
)

func TestParseLenientAcceptsBOMAndNonFiniteLiterals(t *testing.T) {
	const text = "{\r\n\"a\": [NaN, -Infinity, Infinity], \"b\": \"NaN \\\" [\"\r\n}"
	actual, err := ParseLenient([]byte("\ufeff" + text))
	if err != nil || !json.Valid(actual) || string(Unmask(actual)) != text {
		t.Fatalf("got %q, %v", actual, err)
	}
	if CheckObject([]byte(text)) == nil {
		t.Error("CheckObject accepted NaN, expected an error")
	}
}

func TestParseLenientErrorMessages(t *testing.T) {
	for text, expected := range map[string]string{
		"{\n\"a\": 1,\n}":             "line 3",
		"":                            "not valid JSON",
		"[1]":                         "not a JSON object",
		"\xff\xfe{\x00}\x00":          "UTF-8",
		`{"a": NaNny}`:                "not valid JSON",
		strings.Repeat(`{"a":`, 1000): "limit of 64",
	} {
		if _, err := ParseLenient([]byte(text)); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%.20q: got %v, expected %q", text, err, expected)
		}
	}
}

func TestAppendStringRoundTrips(t *testing.T) {
	for _, text := range []string{"", "plain.name", "é<&>", "q\"b\\\n\x00"} {
		var actual string
		if err := json.Unmarshal(AppendString(nil, text), &actual); err != nil || actual != text {
			t.Errorf("round trip of %q returned %q, %v", text, actual, err)
		}
	}
}
