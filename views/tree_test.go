package views

import (
	"strings"
	"testing"

	"qfs/tensorcodec"
	"qfs/views/internal/layout"
)

func TestTableCellsAreNeverFormulas(t *testing.T) {
	for name, expected := range map[string]string{
		"=1+1": "%3D1+1", "@a": "%40a", "+a": "%2Ba", "-a": "%2Da", `"a`: "%22a", "'a": "%27a", "=\t": `"%3D\t"`, "a-b": "a-b",
	} {
		line := string(renderTable([]layout.TensorInfo{layout.NewTensorInfo(&tensorcodec.Tensor{Name: name, DType: tensorcodec.F32}, name)}))
		if !strings.HasPrefix(line, expected+"\t") || !strings.HasSuffix(line, "\t"+expected+"\n") {
			t.Errorf("%q: the line is %q, expected cells %q", name, line, expected)
		}
	}
}
