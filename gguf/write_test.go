package gguf

import (
	"strings"
	"testing"
)

func TestEncodeHeaderRejectsInvalidInput(t *testing.T) {
	for _, testCase := range []struct {
		metadata []KeyValue
		tensor   Tensor
		expected string
	}{
		{metadata: []KeyValue{{"a", true}, {"a", false}}, expected: "duplicate GGUF key a"},
		{metadata: []KeyValue{{"a", 1}}, expected: "GGUF key a: a value of type int"},
		{metadata: []KeyValue{{"a", nil}}, expected: "GGUF key a: a value of type <nil>"},
		{metadata: []KeyValue{{"a", [][]int32{{1}}}}, expected: "GGUF key a: "},
		{tensor: Tensor{Name: strings.Repeat("x", 64)}, expected: "63 bytes per name"},
		{tensor: Tensor{Dimensions: make([]int, 5)}, expected: "4 dimensions"},
	} {
		if _, err := EncodeHeader(testCase.metadata, []Tensor{testCase.tensor}); err == nil || !strings.Contains(err.Error(), testCase.expected) {
			t.Errorf("error %v, expected it to contain %q", err, testCase.expected)
		}
	}
}
