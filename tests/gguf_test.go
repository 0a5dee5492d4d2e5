package tests

import (
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/tidwall/gjson"

	"qfs/internal/hub/hubtest"
	"qfs/internal/synth"
)

func exportGGUFCase(t *testing.T, name string, flags ...string) (directory string) {
	t.Helper()
	directory = filepath.Join(t.TempDir(), "out")
	mustRunQFS(t, append([]string{"export", getGGUFCasePath(name), directory}, flags...)...)
	return directory
}

func TestGGUFSplitsContainTheTensorsOfTheSingleFile(t *testing.T) {
	const splitSize = 250_000
	single := readOnlyGGUF(t, exportGGUFCase(t, "llama", "--view", "gguf-q8_0"))
	paths := listGGUFFiles(t, exportGGUFCase(t, "llama", "--view", "gguf-q8_0", "--split-size", "250kB"))
	if name := filepath.Base(paths[len(paths)-1]); name != "llama-984K-Q8_0-00005-of-00005.gguf" {
		t.Errorf("the last file is %s", name)
	}
	tensors := map[string]ggufTensor{}
	for index, path := range paths {
		split := readGGUF(t, path)
		maps.Copy(tensors, split.tensors)
		expected := map[string]map[string]any{
			"split.no":            {"type": "UINT16", "value": float64(index)},
			"split.count":         {"type": "UINT16", "value": float64(len(paths))},
			"split.tensors.count": {"type": "INT32", "value": float64(len(single.tensors))},
		}
		if index == 0 {
			maps.Copy(expected, single.metadata)
		}
		if difference := cmp.Diff(expected, split.metadata); difference != "" {
			t.Errorf("%s: metadata (-expected +actual):\n%s", path, difference)
		}
		if size := len(readFile(t, path)); size > splitSize {
			t.Errorf("%s has %d bytes", path, size)
		}
	}
	if !reflect.DeepEqual(single.tensors, tensors) {
		t.Error("the tensors differ")
	}
}

func TestGGUFSplitsAreWrittenInPartsAndResumed(t *testing.T) {
	directory := filepath.Join(t.TempDir(), "out")
	args := []string{"export", getGGUFCasePath("llama"), directory, "--view", "gguf-q8_0", "--split-size", "250kB"}
	if result := mustRunQFS(t, append(args, "--part", "1/2")...); !strings.Contains(result.stdout, "remaining in other parts") {
		t.Errorf("after one part: %s", result.stdout)
	}
	mustRunQFS(t, append(args, "--part", "0/2")...)
	mustRunQFS(t, append(args, "--check")...)
	requireNoError(t, os.Remove(listGGUFFiles(t, directory)[1]))
	if result := mustRunQFS(t, args...); !strings.Contains(result.stdout, "wrote 1 file") {
		t.Errorf("after removing a split: %s", result.stdout)
	}
	mustRunQFS(t, append(args, "--check")...)
}

func TestGGUFFileIsPrivateIfAnyInputIs(t *testing.T) {
	for name, isInput := range map[string]bool{"model-00002-of-00002.safetensors": true, "config.json": true, "tokenizer.model": true, "README.md": false} {
		source, directory := t.TempDir(), t.TempDir()
		requireNoError(t, os.CopyFS(source, os.DirFS(getGGUFCasePath("mixtral"))))
		requireNoError(t, os.WriteFile(filepath.Join(source, "README.md"), nil, 0o666))
		publicInfo, err := os.Stat(filepath.Join(source, "README.md"))
		requireNoError(t, err)
		expected := publicInfo.Mode()
		if isInput {
			expected &= 0o600
		}
		requireNoError(t, os.Chmod(filepath.Join(source, name), 0o600))
		mustRunQFS(t, "export", source, directory, "--view", "gguf-q8_0")
		info, err := os.Stat(listGGUFFiles(t, directory)[0])
		requireNoError(t, err)
		if info.Mode() != expected {
			t.Errorf("with a private %s: mode %v, expected %v", name, info.Mode(), expected)
		}
	}
}

func TestGGUFFromTheHubEqualsLocalExport(t *testing.T) {
	directory, _ := serveHub(t, ggufCaseWriter("deepseek_v3"), hubtest.Options{})
	requireEqualExports(t, []string{hubtest.Spec, "--view", "gguf-q4_k_m"}, []string{directory, "--view", "gguf-q4_k_m"})
}

// ggufCaseWriter copies a case's source.
type ggufCaseWriter string

func (name ggufCaseWriter) Write(directory string) error {
	return os.CopyFS(directory, os.DirFS(getGGUFCasePath(string(name))))
}

func TestDiffOfGGUFViewReportsOnlyRounding(t *testing.T) {
	forEachGGUFCase(t, func(t *testing.T, source string, _ map[string]expectedGGUF) {
		// Permuted, split and offset tensors are all equal in the BF16 view.
		exact := gjson.Parse(mustRunQFS(t, "diff", source, "--view", "gguf-bf16", "--json").stdout)
		htmlPath := filepath.Join(t.TempDir(), "report.html")
		rounded := gjson.Parse(mustRunQFS(t, "diff", source, "--view", "gguf-q4_k_m", "--max-error", "0.1", "--json", "--html", htmlPath).stdout)
		if rounded.Get("outliers").Int() != 0 || rounded.Get("equal").Bool() || !strings.Contains(string(readFile(t, htmlPath)), "Q4_K") {
			t.Errorf("unexpected report: %.500s", rounded.Raw)
		}
		// Every value of the source is compared once, or its tensor is listed as omitted.
		omitted := toStrings(exact.Get("omitted"))
		expected := map[string]int64{}
		for _, tensor := range gjson.Get(mustRunQFS(t, "diff", source, source, "--json").stdout, "tensors").Array() {
			if name := tensor.Get("name").Str; !slices.Contains(omitted, name) {
				expected[name] = tensor.Get("values").Int()
			}
		}
		actual := map[string]int64{}
		for _, tensor := range exact.Get("tensors").Array() {
			actual[tensor.Get("name").Str] = tensor.Get("values").Int()
		}
		if difference := cmp.Diff(expected, actual); difference != "" || len(omitted) > 3 {
			t.Errorf("omitted %q; value counts (-expected +actual):\n%s", omitted, difference)
		}
	})
}

func TestPlanListsGGUFViewsOrTheReason(t *testing.T) {
	source := getGGUFCasePath("deepseek_v3")
	listing := gjson.Get(mustRunQFS(t, "plan", source, "--json").stdout, "gguf.views")
	expectedSize := sumFileSizes(t, exportGGUFCase(t, "deepseek_v3", "--view", "gguf-q4_0"))
	if len(listing.Array()) != 7 || listing.Get(`#(view=="gguf-q4_0").size`).Int() != expectedSize {
		t.Errorf("the listing is %s, expected 7 views and %d bytes for gguf-q4_0", listing.Raw, expectedSize)
	}
	keptSize := sumFileSizes(t, exportGGUFCase(t, "deepseek_v3", "--view", "gguf-q4_0", "--keep", "*.o_proj"))
	listing = gjson.Get(mustRunQFS(t, "plan", source, "--json", "--keep", "*.o_proj").stdout, "gguf.views")
	if size := listing.Get(`#(view=="gguf-q4_0").size`).Int(); size != keptSize || size <= expectedSize {
		t.Errorf("with --keep, gguf-q4_0 is listed with %d bytes, expected %d, which exceeds %d", size, keptSize, expectedSize)
	}
	listing = gjson.Get(mustRunQFS(t, "plan", source, "--json", "--only", "*.o_proj").stdout, "gguf")
	if listing.Get("views").Raw != "[]" || !strings.Contains(listing.Get("reason").Str, "--only") {
		t.Errorf("with --only, the listing is %s, expected no views and a reason", listing.Raw)
	}
	unsupported := t.TempDir()
	requireNoError(t, synth.Llama4(synth.Tiny).Write(unsupported))
	if _, reason, _ := strings.Cut(mustRunQFS(t, "plan", unsupported).stdout, "No GGUF views: "); !strings.Contains(reason, "llama4") {
		t.Errorf("the reason is %q", reason)
	}
}

func TestPlanListsGGUFViewsWithTheImatrix(t *testing.T) {
	source := getGGUFCasePath("llama")
	imatrix := writeImatrix(t, source)
	listing := gjson.Get(mustRunQFS(t, "plan", source, "--json", "--imatrix", imatrix).stdout, "gguf.views")
	if viewCount := len(listing.Array()); viewCount != 7 {
		t.Errorf("%d views are listed, expected 7, including those that do not use the importance matrix", viewCount)
	}
	for _, view := range []string{"gguf-q4_k_m", "gguf-q4_0"} {
		plainSize := sumFileSizes(t, exportGGUFCase(t, "llama", "--view", view))
		expectedSize := sumFileSizes(t, exportGGUFCase(t, "llama", "--view", view, "--imatrix", imatrix))
		if size := listing.Get(`#(view=="` + view + `").size`).Int(); size != expectedSize || size == plainSize {
			t.Errorf("%s is listed with %d bytes, expected %d; without --imatrix it has %d", view, size, expectedSize, plainSize)
		}
	}
}

func TestGGUFMisuseIsRejected(t *testing.T) {
	source, directory := getGGUFCasePath("llama"), exportGGUFCase(t, "llama", "--view", "gguf-q8_0")
	for expected, args := range map[string][]string{
		"--only applies only to safetensors views": {"plan", source, "--view", "gguf-q8_0", "--only", "lm_head"},
		"--tp applies only to safetensors views":   {"plan", source, "--view", "gguf-q8_0", "--tp", "2"},
		"applies only to GGUF views":               {"plan", source, "--view", "int8", "--split-size", "1GB"},
		`did you mean "gguf-bf16"`:                 {"plan", source, "--view", "gguf"},
		"qfs reads safetensors, not GGUF":          {"plan", listGGUFFiles(t, directory)[0]},
		"not GGUF":                                 {"diff", source, directory},
		"contains GGUF files, and like imitates":   {"plan", source, "--like", directory},
	} {
		if result := runQFS(t, args...); result.exitCode != 2 || !strings.Contains(result.stderr, expected) {
			t.Errorf("%q: exit code %d and %q, expected 2 and %q", args, result.exitCode, result.stderr, expected)
		}
	}
}

func TestCheckNamesTheGGUFTensorThatDiffers(t *testing.T) {
	directory := exportGGUFCase(t, "llama", "--view", "gguf-q8_0")
	path := listGGUFFiles(t, directory)[0]
	content := readFile(t, path)
	content[0]++
	content[len(content)-1]++
	requireNoError(t, os.WriteFile(path, content, 0o600))
	result := runQFS(t, "export", getGGUFCasePath("llama"), directory, "--check", "--view", "gguf-q8_0")
	for _, expected := range []string{".gguf: header differs", ".weight: bytes differ"} {
		if output := result.stdout + result.stderr; strings.Count(output, expected) != 1 {
			t.Errorf("expected %q once in: %s", expected, output)
		}
	}
}

func TestGGUFExportReportsTheLicenseAsExcluded(t *testing.T) {
	source := t.TempDir()
	requireNoError(t, os.CopyFS(source, os.DirFS(getGGUFCasePath("llama"))))
	requireNoError(t, os.WriteFile(filepath.Join(source, "LICENSE"), nil, 0o666))
	// The line has no hint about --include, which a GGUF view rejects.
	if result := mustRunQFS(t, "export", source, t.TempDir(), "--view", "gguf-q8_0"); !strings.Contains(result.stderr, "excluded: LICENSE\n") {
		t.Errorf("stderr: %s", result.stderr)
	}
}

func TestIncludeHintIsPrintedForASourceWithProvenance(t *testing.T) {
	source := t.TempDir()
	mustRunQFS(t, "export", getGGUFCasePath("llama"), source, "--view", "int8")
	requireNoError(t, os.WriteFile(filepath.Join(source, "optimizer.pt"), nil, 0o666))
	if result := mustRunQFS(t, "export", source, t.TempDir(), "--view", "bf16"); !strings.Contains(result.stderr, "excluded: optimizer.pt (--include GLOB adds files)\n") {
		t.Errorf("stderr: %s", result.stderr)
	}
}
