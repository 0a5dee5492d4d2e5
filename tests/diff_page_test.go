package tests

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"qfs/internal/synth"
	"qfs/tensorcodec"
)

const (
	markupTensorName = `</script><img src=x><!--.3.o_proj.weight`
	markupFileName   = `it's <img src=x> $(a)`
)

// diffPages are the reports that the browser tests open, by path.
type diffPages struct {
	browser context.Context
	// original is the checkpoint A of all reports.
	original string
	// views compares several views, of which int4 converts only the down projections.
	views string
	// outliers compares A with an export that has one slight and one severe outlier.
	outliers string
}

func writeDiffPage(t *testing.T, args ...string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "page.html")
	if result := runQFS(t, append([]string{"diff", "--html", path}, args...)...); result.exitCode > 1 {
		t.Fatalf("qfs diff %q: %s", args, result.stderr)
	}
	return path
}

// writeMarkupModel returns a model whose directory and one of whose tensors have markup in their names.
func writeMarkupModel(t *testing.T) string {
	t.Helper()
	model := synth.Llama(synth.Size{Layers: 12, Hidden: 192, Intermediate: 128, Vocabulary: 8})
	model.Tensors = append(model.Tensors, synth.New(markupTensorName, tensorcodec.BF16, 128, 128))
	directory := filepath.Join(t.TempDir(), markupFileName)
	if err := os.Rename(writeDiffModel(t, model), directory); err != nil {
		t.Fatal(err)
	}
	return directory
}

func TestDiffPageEscapesTensorNames(t *testing.T) {
	content, err := os.ReadFile(writeDiffPage(t, writeMarkupModel(t), "--view", "int8", "--view", "nvfp4", "--keep", "*<img src=x>*"))
	if page := string(content); err != nil || strings.Contains(page, "<img") || strings.Contains(page, "<!--") || !strings.Contains(page, "img src=x") {
		t.Errorf("the tensor name is missing from the page, or is not HTML-escaped: %v", err)
	}
}

func TestDiffPageWorksInABrowser(t *testing.T) {
	pages := diffPages{browser: startBrowser(t), original: writeMarkupModel(t)}
	args := []string{pages.original, "--keep", "*.layers.0.*"}
	for _, view := range []string{"nvfp4", "mxfp4", writeWideInt4Recipe(t), "int8", "fp8-dynamic", "fp8-tensor", "mxfp8", "bf16"} {
		args = append(args, "--view", view)
	}
	pages.views = writeDiffPage(t, args...)
	exponentDeltas := map[string]int{"model.layers.1.mlp.down_proj.weight_scale": -1, "model.layers.2.mlp.down_proj.weight_scale": 6}
	pages.outliers = writeDiffPage(t, pages.original, exportEditedView(t, pages.original, "int8", func(tensor *synth.Tensor) {
		if delta, isEdited := exponentDeltas[tensor.Name]; isEdited {
			addToExponents(tensor.Data, tensor.DType.Bits()/8, delta)
		}
	}), "--max-error", "0.05")

	t.Run("chart layout", pages.testChartLayout)
	t.Run("view table", pages.testViewTable)
	t.Run("mismatch headline", pages.testMismatchHeadline)
	t.Run("copy button", pages.testCopyButton)
	t.Run("keyboard", pages.testKeyboard)
	t.Run("colors", pages.testColors)
	t.Run("sorting and paging", pages.testSortingAndPaging)
	t.Run("filter", pages.testFilter)
	t.Run("phone layout", pages.testPhoneLayout)
}
