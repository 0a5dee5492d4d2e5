package tests

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/google/go-cmp/cmp"
)

const (
	phoneWidth   = 390
	desktopWidth = 1280
)

// pageHelpersScript runs after a page has loaded, and defines functions for the tests' expressions.
const pageHelpersScript = `
window.queryAll = (selector) => [...document.querySelectorAll(selector)];
window.getText = (selector) => document.querySelector(selector).innerText;
window.findButton = (selector, text) => queryAll(selector + " button").find((button) => button.textContent.startsWith(text));
window.getColumn = (selector, index) => queryAll(selector + " tbody tr").map((row) => row.cells[index].textContent);
window.getBox = (node) => node.getBoundingClientRect();`

// startBrowser returns the context of a headless Chromium that exits with the test.
func startBrowser(t *testing.T) context.Context {
	t.Helper()
	path, err := exec.LookPath("chromium")
	if err != nil {
		skipOutsideCI(t, "chromium is not on PATH")
	}
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(path), chromedp.DisableGPU, chromedp.StartTimeout(time.Minute),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("no-sandbox", os.Geteuid() == 0))
	ctx, cancelTimeout := context.WithTimeout(context.WithoutCancel(t.Context()), 5*time.Minute)
	ctx, cancelAllocator := chromedp.NewExecAllocator(ctx, options...)
	ctx, cancelBrowser := chromedp.NewContext(ctx)
	t.Cleanup(func() { cancelBrowser(); cancelAllocator(); cancelTimeout() })
	return ctx
}

// browserPage sends real mouse and keyboard events to a page, and fails the test on any error.
type browserPage struct {
	t   *testing.T
	ctx context.Context
}

// openPage loads the file at path. colorScheme is "light" or "dark".
func openPage(ctx context.Context, t *testing.T, path string, width int64, colorScheme string) browserPage {
	t.Helper()
	page := browserPage{t, ctx}
	page.runActions(chromedp.EmulateViewport(width, 900), chromedp.Func(func(ctx context.Context, target *chromedp.Target) error {
		features := []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: colorScheme}}
		_, err := cdp.Call(ctx, target, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: features})
		return err
	}), chromedp.Navigate("file://"+path), chromedp.Evaluate[chromedp.Void](pageHelpersScript))
	return page
}

func (p browserPage) runActions(actions ...chromedp.Action[chromedp.Void]) {
	p.t.Helper()
	if err := chromedp.Do(p.ctx, actions...); err != nil {
		p.t.Fatal(err)
	}
}

func evaluateScript[T any](p browserPage, expression string) T {
	p.t.Helper()
	value, err := chromedp.Run(p.ctx, chromedp.Evaluate[T](expression, chromedp.EvalAwaitPromise))
	if err != nil {
		p.t.Fatalf("%s: %v", expression, err)
	}
	return value
}

func expectValue[T any](p browserPage, expression string, expected T) {
	p.t.Helper()
	if difference := cmp.Diff(expected, evaluateScript[T](p, expression)); difference != "" {
		p.t.Errorf("%s (-expected +actual):\n%s", expression, difference)
	}
}

// clickElement clicks the center of the element that expression returns, so the event
// goes to whatever covers it.
func (p browserPage) clickElement(expression string) {
	p.t.Helper()
	center := evaluateScript[[2]float64](p, fmt.Sprintf(`((node) => {
		node.scrollIntoView({ block: "center", inline: "nearest" });
		const box = getBox(node);
		return [box.x + box.width / 2, box.y + box.height / 2];
	})(%s)`, expression))
	p.runActions(chromedp.MouseClickXY(center[0], center[1]))
}

func (p browserPage) clickButton(containerSelector, textPrefix string) {
	p.t.Helper()
	p.clickElement(fmt.Sprintf("findButton(%q, %q)", containerSelector, textPrefix))
}

func (p browserPage) pressKeys(keys string) {
	p.t.Helper()
	p.runActions(chromedp.KeyEvent(keys))
}
