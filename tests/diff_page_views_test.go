package tests

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/chromedp/cdproto/browser"
	"github.com/chromedp/chromedp"

	"qfs/internal/synth"
	"qfs/tensorcodec"
)

// chartDefectsScript lists the labels that are cut off, or that overlap a point or another label.
const chartDefectsScript = `queryAll("#chart button").filter((label) => {
	const [box, chart] = [getBox(label), getBox(queryAll("#chart")[0])];
	const overlaps = (other) => box.left < other.right && other.left < box.right && box.top < other.bottom && other.top < box.bottom;
	return box.left < chart.left || box.right > chart.right || box.top < chart.top || box.bottom > chart.bottom || label.scrollWidth > label.clientWidth ||
		queryAll("#chart button, #chart circle").some((other) => other !== label && overlaps(getBox(other)));
}).map((label) => label.textContent)`

func (pages diffPages) testChartLayout(t *testing.T) {
	page := openPage(pages.browser, t, pages.views, desktopWidth, "light")
	expectValue(page, `getBox(queryAll("#chart")[0]).width > 0.9 * innerWidth && getBox(queryAll("#chart")[0]).top < 300`, true)
	expectValue(page, chartDefectsScript, []string{})
	// A click has integer coordinates, so only their labels can select points under 3 pixels apart.
	separateViews := evaluateScript[[]string](page, `queryAll("#chart circle").filter((a, _, all) =>
		all.every((b) => a === b || Math.hypot(getBox(a).x - getBox(b).x, getBox(a).y - getBox(b).y) >= 3)).map((circle) => circle.dataset.view)`)
	if len(separateViews) < 6 {
		t.Errorf("only the views %q of 8 have separate points", separateViews)
	}
	for _, view := range separateViews {
		page.clickElement(fmt.Sprintf(`queryAll("#chart circle[data-view='%s']")[0]`, view))
		expectValue(page, `queryAll("#viewTable [aria-pressed=true]").map((button) => button.dataset.view)`, []string{view})
	}

	page.runActions(chromedp.EmulateViewport(phoneWidth, 900), chromedp.Poll[chromedp.Void](chartDefectsScript+".length === 0"))
	for index := range 8 {
		label := fmt.Sprintf(`queryAll("#chart button")[%d]`, index)
		page.clickElement(label)
		expectValue(page, `getText("#b")`, evaluateScript[string](page, label+".title"))
	}
}

func (pages diffPages) testViewTable(t *testing.T) {
	page := openPage(pages.browser, t, pages.views, desktopWidth, "light")
	expectValue(page, `getText("#a")`, pages.original)
	expectValue(page, `getText("#b")`, "nvfp4 --keep '*.layers.0.*'")
	expectValue(page, `queryAll("img").length`, 0)
	bestViews := []string{"mxfp4 with --keep", "nvfp4 with --keep", "fp8-tensor with --keep", "int8 with --keep", "bf16 with --keep"}
	expectValue(page, `getColumn("#viewTable", 0).filter((_, row) => getColumn("#viewTable", 7)[row] === "best trade-off")`, bestViews)
	expectValue(page, `queryAll("#chart circle.best").map((circle) => getText("#chart button[data-view='" + circle.dataset.view + "']"))`, bestViews)

	expectValue(page, `getText("#caveat")`, "")
	page.clickButton("#viewTable", "int4")
	share := evaluateScript[string](page, `findButton("#viewTable", "int4").closest("tr").cells[3].textContent`)
	expectValue(page, `findButton("#chart", "int4").textContent`, "int4 with --keep ("+share+" converted)")
	if caveat := evaluateScript[string](page, `getText("#caveat")`); !strings.HasPrefix(caveat, "Only "+share+" of the weights are converted") {
		t.Errorf("the caveat of int4 is %q", caveat)
	}
}

func (pages diffPages) testMismatchHeadline(t *testing.T) {
	corrupted := exportEditedView(t, pages.original, "bf16", func(tensor *synth.Tensor) {
		switch tensor.Name {
		case "model.norm.weight":
			tensor.Name = ""
		case "model.layers.1.mlp.up_proj.weight":
			copy(tensor.Data, bf16NaN)
		}
	})
	page := openPage(pages.browser, t, writeDiffPage(t, pages.original, corrupted), desktopWidth, "light")
	expectValue(page, `getText("#outcome.mismatch")`, "B does not match A in 2 tensors: 1 with a NaN or an infinity on one side, 1 only in A.")
	expectValue(page, `queryAll("#totals dt").map((term) => term.textContent)`, []string{"mismatched tensors", "weights converted", "size of A → B"})

	// The largest F32 rounds to infinity in bf16, and int8 copies it.
	overflowing := writeDiffModel(t, synth.Checkpoint{Config: map[string]any{"torch_dtype": "float32"}, Tensors: []synth.Tensor{
		{Name: "norm.weight", DType: tensorcodec.F32, Shape: []int64{1}, Data: []byte{0xff, 0xff, 0x7f, 0x7f}},
		synth.New("mlp.up_proj.weight", tensorcodec.F32, 128, 128),
	}})
	page = openPage(pages.browser, t, writeDiffPage(t, overflowing, "--view", "bf16", "--view", "int8"), desktopWidth, "light")
	expectValue(page, `getColumn("#viewTable", 7)`, []string{"best trade-off", "1 mismatch"})
	expectValue(page, `queryAll("#chart button").map((label) => label.textContent)`, []string{"int8"})
}

func (pages diffPages) testCopyButton(t *testing.T) {
	permission := browser.SetPermissionParams{Permission: &browser.PermissionDescriptor{Name: "clipboard-read"}, Setting: browser.PermissionSettingGranted}
	viewPage := writeDiffPage(t, writeOutlierModel(t), "--view", "int8", "--view", "fp8-block128", "--block", "64x64", "--max-error", "0.02")
	for index, path := range []string{pages.outliers, viewPage} {
		page := openPage(pages.browser, t, path, desktopWidth, "light")
		if _, err := chromedp.CallBrowser(pages.browser, browser.SetPermission, permission); err != nil {
			t.Fatal(err)
		}
		if index == 1 {
			page.runActions(chromedp.Evaluate[chromedp.Void](`navigator.clipboard.writeText = undefined`))
		}
		page.clickButton("#suggestion", "Copy command")
		page.runActions(chromedp.Poll[chromedp.Void](`getText("#copyStatus") === "Copied"`))
		report := runSuggestedCommand(t, evaluateScript[string](page, `navigator.clipboard.readText()`))
		if !slices.Contains(report.listEqualTensors(), outlierTensorName) || report.RelError == 0 {
			t.Errorf("%s: the copied command quantizes %s, or nothing", path, outlierTensorName)
		}
	}
}
