package tests

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
)

func (pages diffPages) testKeyboard(t *testing.T) {
	page := openPage(pages.browser, t, pages.views, desktopWidth, "light")
	for _, container := range []string{"#chart", "#viewTable"} {
		page.clickButton(container, "nvfp4")
		page.pressKeys(kb.Tab + kb.Enter)
		expectValue(page, fmt.Sprintf(`document.activeElement.matches("%s [aria-pressed=true]") && document.activeElement.title === getText("#b")`, container), true)
	}

	page = openPage(pages.browser, t, pages.outliers, desktopWidth, "light")
	page.clickButton("#suggestion", "Copy")
	// The first row has only the tensor with markup in its name, in layer 3.
	page.pressKeys(kb.Tab + kb.ArrowDown + kb.ArrowLeft + kb.ArrowLeft + kb.ArrowLeft + kb.ArrowRight)
	if value := evaluateScript[string](page, `getText("#cellValue")`); !strings.HasPrefix(value, outlierTensorName+": error 0.500; OUTLIER") {
		t.Errorf("the focused cell shows %q", value)
	}
	page.pressKeys(kb.Enter)
	expectValue(page, `getColumn("#tensors", 0)`, []string{outlierTensorName})
	page.pressKeys(kb.Enter)
	expectValue(page, `getColumn("#tensors", 0).length`, 100)
	expectValue(page, `document.activeElement.ariaLabel.split(":")[0]`, outlierTensorName)
	page.pressKeys(kb.Tab)
	expectValue(page, `document.activeElement.id`, "search")
}

// contrastScript returns the difference in lightness between the page and the cells of
// one class, in the order of their errors.
const contrastScript = `((selector) => {
	const context = new OffscreenCanvas(1, 1).getContext("2d");
	const getLightness = (node) => {
		context.fillStyle = getComputedStyle(node).backgroundColor;
		context.fillRect(0, 0, 1, 1);
		const [red, green, blue] = context.getImageData(0, 0, 1, 1).data;
		return 0.21 * red + 0.72 * green + 0.07 * blue;
	};
	const getError = (cell) => Number(cell.ariaLabel.match(/: error ([\d.]+)/)[1]);
	return queryAll(selector).sort((a, b) => getError(a) - getError(b)).map((cell) => Math.abs(getLightness(cell) - getLightness(document.body)));
})(%q)`

func (pages diffPages) testColors(t *testing.T) {
	for _, colorScheme := range []string{"light", "dark"} {
		page := openPage(pages.browser, t, pages.outliers, desktopWidth, colorScheme)
		differing := evaluateScript[[]float64](page, fmt.Sprintf(contrastScript, "#heat .cell-differs"))
		outliers := evaluateScript[[]float64](page, fmt.Sprintf(contrastScript, "#heat .cell-outlier"))
		if differing[len(differing)-1] <= differing[0] || len(outliers) != 2 || outliers[1] < outliers[0]+40 || outliers[1] < slices.Max(differing) {
			t.Errorf("%s: contrast does not grow with the error: %.0f, and %.0f for the outliers", colorScheme, differing, outliers)
		}
	}
}

func (pages diffPages) testSortingAndPaging(t *testing.T) {
	page := openPage(pages.browser, t, pages.views, desktopWidth, "light")
	expectValue(page, `getColumn("#tensors", 2)[0]`, "E2M1 1x16")
	page.clickButton("#viewTable", "int8")
	page.clickButton("#tensors", "Tensor")
	expectValue(page, `[0, 3 + 2 * 9].map((row) => getColumn("#tensors", 0)[row])`, []string{markupTensorName, "model.layers.2.input_layernorm.weight"})
	page.clickButton("#tensors", "Error")
	expectValue(page, `getColumn("#tensors", 2)[0]`, "INT8 per row")
	expectValue(page, `getColumn("#tensors", 4).every((error, index, errors) => index === 0 || +error <= +errors[index - 1])`, true)
	page.clickButton(".controls", "Next")
	page.pressKeys(kb.Enter)
	expectValue(page, `[getText("#range"), document.activeElement.id]`, []string{"101–112 of 112", "next"})
	page.clickElement(`queryAll("#heat button").at(-1)`)
	expectValue(page, `getColumn("#tensors", 0)`, []string{"model.layers.11.self_attn.v_proj.weight"})
}

func (pages diffPages) testFilter(t *testing.T) {
	page := openPage(pages.browser, t, pages.outliers, desktopWidth, "light")
	page.clickElement(`queryAll("#search")[0]`)
	for query, expectedCount := range map[string]int{
		"model.layers.*.mlp.down_proj": 12, "*.layers.[1-3].*.?_PROJ": 12, "layers.1.": 9, "down_proj*layers": 0, "[": 0, "re:(": 0,
		`re:^model\.layers\.(1|2)\.mlp\.down_proj$`: 2, `re:^\x{3c}`: 1, "<img": 1,
	} {
		page.runActions(chromedp.Evaluate[chromedp.Void](fmt.Sprintf(`queryAll("#search")[0].select(); document.execCommand("insertText", false, %q)`, query)))
		if names := evaluateScript[[]string](page, `getColumn("#tensors", 0)`); len(names) != expectedCount {
			t.Errorf("%s matches %q, expected %d tensors", query, names, expectedCount)
		}
	}
}

func (pages diffPages) testPhoneLayout(t *testing.T) {
	page := openPage(pages.browser, t, pages.views, phoneWidth, "light")
	expectValue(page, `document.documentElement.scrollWidth <= innerWidth`, true)
	expectValue(page, `queryAll(".scroll").map((container) => { container.scrollLeft = 1e4; return container.scrollLeft > 0 })`, []bool{true, true, true})
	expectValue(page, `queryAll(".scroll th[scope=row]").filter((name) =>
		getBox(name).left < 0 || getBox(name).right > innerWidth / 2 || name.scrollWidth > name.clientWidth).map((name) => name.textContent)`, []string{})
	expectValue(page, `queryAll("#settings td").map((cell) => getBox(cell).width > 0.8 * innerWidth)`, []bool{true, true})
	expectValue(page, `getText("#settings").includes('\n  "quant_method": "compressed-tensors"')`, true)
}
