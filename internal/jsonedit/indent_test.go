package jsonedit

import (
	"strings"
	"testing"
)

func TestIndentGrowthIsBounded(t *testing.T) {
	small := Document(`{"a":[1, {"b":"x,\"["}],"c":null}`)
	if actual := len(small.Indent()); actual <= len(small) || actual != small.estimateIndentedSize() {
		t.Errorf("indented size is %d, estimated %d", actual, small.estimateIndentedSize())
	}
	large := Document(`{"a":[[[[` + strings.Repeat("0,", 200_000) + `0]]]]}`)
	if actual := len(large.Indent()); actual != len(large) {
		t.Errorf("%d bytes grew to %d", len(large), actual)
	}
}

func TestGetDoesNotCopyTheDocument(t *testing.T) {
	document := Document(`{"a":"` + strings.Repeat("x", 1<<16) + `","b":{"c":1}}`)
	if count := testing.AllocsPerRun(10, func() { document.Get("b", "c") }); count != 0 {
		t.Errorf("Get allocates %v times", count)
	}
}
