package tests

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"qfs/internal/units"
	"qfs/views"
)

func sumFileSizes(t *testing.T, directory string) (size int64) {
	t.Helper()
	requireNoError(t, filepath.Walk(directory, func(_ string, info os.FileInfo, err error) error {
		if err == nil && !info.IsDir() {
			size += info.Size()
		}
		return err
	}))
	return size
}

func TestPlanDescribesViewsAndMatchesExport(t *testing.T) {
	text := mustRunQFS(t, "plan", getCasePath("core/what-stays"), "--view", "fp8-block128").stdout
	for _, expected := range []string{"44.4% of weights converted", "Loads in vLLM", "Stays BF16 (router)", "64 rows are not whole blocks of 128"} {
		if !strings.Contains(text, expected) {
			t.Errorf("%q not found in the output:\n%s", expected, text)
		}
	}

	source, outputDirectory := getCasePath("core/side-files"), t.TempDir()
	view := gjson.Get(mustRunQFS(t, "plan", source, "--view", "int8", "--json").stdout, "views.0")
	mustRunQFS(t, "export", source, outputDirectory, "--view", "int8")
	size := sumFileSizes(t, outputDirectory)
	if view.Get("size").Int() != size || view.Get("hidden|@ugly").Raw != `["consolidated.safetensors","pytorch_model.bin"]` {
		t.Errorf("the plan does not match the export of %d bytes: %s", size, view)
	}
}

func TestPlanOmitsIncompatibleViewsWithReason(t *testing.T) {
	plan := gjson.Parse(mustRunQFS(t, "plan", getCasePath("core/unknown-stack"), "--json").stdout)
	if plan.Get("views.#.view|@ugly").Raw != `["bf16"]` || !strings.Contains(plan.Get(`left_out.#(view="nvfp4").reason`).Str, "experts") {
		t.Error(plan)
	}
	if result := runQFS(t, "plan", getCasePath("core/dense-bf16"), "--view", "fp8-block128", "--tp", "4"); result.exitCode != 2 || !strings.Contains(result.stderr, "each of 4 ranks") {
		t.Errorf("exit code %d, expected 2 and a tensor-parallel error: %s", result.exitCode, result.stderr)
	}
}

func TestPlanOpensWithOneTableAndShowsDetailsOnRequest(t *testing.T) {
	source := getGGUFCasePath("llama")
	overview := mustRunQFS(t, "plan", source).stdout
	for _, row := range []string{
		`view +size +bits/weight +converted +loads in`, `bf16 +[\d.]+ .B +16\.\d\d +0\.0% +transformers, vLLM, SGLang\*`,
		`gguf-q8_0 +[\d.]+ .B +[89]\.\d\d +100\.0% +llama\.cpp`,
	} {
		if !regexp.MustCompile(`(?m)^` + row + `$`).MatchString(overview) {
			t.Errorf("no line matches %q:\n%s", row, overview)
		}
	}
	details := mustRunQFS(t, "plan", source, "--view", "int8").stdout
	if strings.Contains(overview, "Converts from") || !strings.HasPrefix(details, "view ") || !strings.Contains(details, "Converts from") {
		t.Errorf("expected details only with --view:\n%s\n%s", overview, details)
	}
}

func TestPlanNamesTheSmallestViewAndASizeThatItFits(t *testing.T) {
	source := getGGUFCasePath("llama")
	result := runQFS(t, "plan", source, "--max-size", "1kB")
	match := regexp.MustCompile(`the smallest is gguf-q4_0: .* fits in (\S+)\n$`).FindStringSubmatch(result.stderr)
	if result.exitCode != 2 || match == nil {
		t.Fatalf("exit code %d, expected 2 and the size of gguf-q4_0: %s", result.exitCode, result.stderr)
	}
	plan := gjson.Parse(mustRunQFS(t, "plan", source, "--max-size", match[1], "--json").stdout)
	if plan.Get("views").Raw != "[]" || plan.Get("gguf.views.#.view|@ugly").Raw != `["gguf-q4_0"]` {
		t.Errorf("expected only gguf-q4_0 to fit in %s: %s", match[1], plan)
	}
	requireCommandRejected(t, "the smallest is int4", "mount", source, t.TempDir(), "--max-size", "1kB")
}

func TestCommandsShowTheSameSize(t *testing.T) {
	source, outputDirectory := getCasePath("core/side-files"), t.TempDir()
	outputs := map[string]string{
		"export":      mustRunQFS(t, "export", source, outputDirectory, "--view", "int8").stdout,
		"plan":        mustRunQFS(t, "plan", source).stdout,
		"plan --view": mustRunQFS(t, "plan", source, "--view", "int8").stdout,
	}
	expected := units.FormatSize(sumFileSizes(t, outputDirectory))
	for command, output := range outputs {
		if !strings.Contains(output, " "+expected) {
			t.Errorf("%s does not show %s:\n%s", command, expected, output)
		}
	}
}

func TestHelpDescribesEachView(t *testing.T) {
	for _, command := range []string{"plan", "export", "mount", "run", "diff"} {
		help := mustRunQFS(t, command, "--help").stdout
		for _, view := range views.BuiltinViews() {
			if !regexp.MustCompile(`(?m)^  ` + view + ` +\w+ .*$`).MatchString(help) {
				t.Errorf("%s --help has no line for %s", command, view)
			}
		}
	}
}
