package namerange

import (
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestPatternsExpandToExactlyTheirMembers(t *testing.T) {
	actual := GroupNames([]string{
		"l.10.e.0.w1", "l.10.e.1.w1", "l.2.e.0.w1", "l.2.e.1.w1", "l.3.e.0.w1", "l.3.e.1.w1", "l.4.e.0.w1",
		"lm_head", "l.07.x",
	})
	expected := []Group{
		{"l.{2-3,10}.e.{0-1}.w1", []int{2, 3, 4, 5, 0, 1}},
		{"l.4.e.0.w1", []int{6}},
		{"lm_head", []int{7}},
		{"l.07.x", []int{8}},
	}
	if diff := cmp.Diff(expected, actual); diff != "" {
		t.Error(diff)
	}
}
