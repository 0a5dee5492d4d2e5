package tests

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"qfs/internal/synth"
	"qfs/internal/units"
	"qfs/tensorcodec"
)

const outlierTensorName = "model.layers.1.mlp.down_proj.weight"

var bf16NaN = []byte{0xc0, 0x7f}

// writeOutlierModel returns a model in which each row of one tensor has a weight so large
// that int8 rounds the others coarsely. Its directory's name needs quoting in a shell.
func writeOutlierModel(t *testing.T) string {
	t.Helper()
	original := writeDiffModel(t, synth.Llama(synth.Size{Layers: 2, Hidden: 128, Intermediate: 512, Vocabulary: 8}))
	edited := exportEditedView(t, original, "bf16", func(tensor *synth.Tensor) {
		for offset := 0; tensor.Name == outlierTensorName && offset < len(tensor.Data); offset += 2 * 512 {
			copy(tensor.Data[offset:], []byte{0x00, 0x3f}) // 0.5
		}
	})
	directory := filepath.Join(t.TempDir(), markupFileName+"\x1b[2J")
	if err := os.Rename(edited, directory); err != nil {
		t.Fatal(err)
	}
	return directory
}

// findSuggestedCommand returns the first command in the text output of qfs diff.
func findSuggestedCommand(t *testing.T, text string) string {
	t.Helper()
	_, rest, isFound := strings.Cut(text, "run:\n")
	if !isFound || strings.Contains(text, "\x1b") {
		t.Fatalf("the output has no command, or has an escape sequence: %q", text)
	}
	command, _, _ := strings.Cut(rest, "\n\n")
	return strings.TrimSpace(command)
}

// runSuggestedCommand runs command in a shell, and expects exit code 0.
func runSuggestedCommand(t *testing.T, command string) (report diffReport) {
	t.Helper()
	shell := exec.CommandContext(t.Context(), "sh", "-c", `qfs() { "$0" "$@" --json; }; `+command, qfsBinary)
	output, err := shell.CombinedOutput()
	if err != nil || json.Unmarshal(output, &report) != nil {
		t.Fatalf("%s: %v\n%.1000s", command, err, output)
	}
	return report
}

func (r diffReport) listEqualTensors() (names []string) {
	for _, tensor := range r.Tensors {
		if tensor.Status == "equal" {
			names = append(names, tensor.Name)
		}
	}
	return names
}

func TestDiffSuggestsOnlyTheFlagsOfOneView(t *testing.T) {
	text := runQFS(t, "diff", writeOutlierModel(t), "--view", "int8", "--view=int4", "--block", "1x64", "--search=false", "--keep=*.layers.0.*", "--max-error", "0.02").stdout
	for _, label := range []string{"B  int8 --keep '*.layers.0.*' (", "B  int4 --block 1x64 --search=false --keep '*.layers.0.*' ("} {
		if !strings.Contains(text, label) {
			t.Errorf("the output lacks %q:\n%s", label, text)
		}
	}
	equalNames := runSuggestedCommand(t, findSuggestedCommand(t, text)).listEqualTensors()
	if !slices.Contains(equalNames, outlierTensorName) || !slices.Contains(equalNames, "model.layers.0.mlp.up_proj.weight") || slices.Contains(equalNames, "model.layers.1.mlp.up_proj.weight") {
		t.Errorf("the command leaves %q unquantized", equalNames)
	}
}

func TestDiffNamesTheImatrixOnlyForViewsThatUseIt(t *testing.T) {
	original := writeOutlierModel(t)
	text := runQFS(t, "diff", original, "--view", "int8", "--view", "int4", "--imatrix", writeImatrix(t, original), "--max-error", "0.02").stdout
	if !strings.Contains(text, "B  int8 (") || !strings.Contains(text, "\nint4 with --imatrix ") {
		t.Errorf("expected --imatrix in the label of int4 alone:\n%s", text)
	}
	runSuggestedCommand(t, findSuggestedCommand(t, text))
}

func TestDiffSuggestsAViewIfLikeRejectsB(t *testing.T) {
	original := writeOutlierModel(t)
	exported := exportEditedView(t, original, "int8", func(*synth.Tensor) {})
	configPath := filepath.Join(exported, "config.json")
	config, err := os.ReadFile(configPath)
	if err != nil {
		t.Fatal(err)
	}
	staticConfig := regexp.MustCompile(`"dynamic": *true`).ReplaceAll(config, []byte(`"dynamic": false`))
	if err := os.WriteFile(configPath, staticConfig, 0o644); err != nil {
		t.Fatal(err)
	}
	command := findSuggestedCommand(t, runQFS(t, "diff", original, exported, "--max-error", "0.02").stdout)
	if report := runSuggestedCommand(t, command); report.B != "int8" || report.Outliers > 0 {
		t.Errorf("%s compares %s, with %d outliers", command, report.B, report.Outliers)
	}
}

func TestDiffSuggestsNoCommandThatWouldFail(t *testing.T) {
	original, fifoPath := writeOutlierModel(t), filepath.Join(t.TempDir(), "piped.yaml")
	if err := unix.Mkfifo(fifoPath, 0o600); err != nil {
		t.Fatal(err)
	}
	go func() { _ = os.WriteFile(fifoPath, []byte("base: int8"), 0o600) }()
	module := strings.TrimSuffix(outlierTensorName, ".weight")
	for _, flags := range [][]string{{"--view", fifoPath}, {"--view", "int8", "--only", module}} {
		if text := runQFS(t, append([]string{"diff", original}, flags...)...).stdout; !strings.HasSuffix(text, "these patterns:\n  "+module+"\n") {
			t.Errorf("%q:\n%s", flags, text)
		}
	}
}

// writeWideInt4Recipe returns a view named int4 that leaves rows of 192 weights unquantized.
func writeWideInt4Recipe(t *testing.T) string {
	path := filepath.Join(t.TempDir(), "int4.yaml")
	requireNoError(t, os.WriteFile(path, []byte("{base: int4, block: 1x128}"), 0o644))
	return path
}

func TestDiffEndsWithATableOfViews(t *testing.T) {
	original := writeDiffModel(t, synth.Llama(synth.Size{Layers: 2, Hidden: 192, Intermediate: 128, Vocabulary: 8}))
	wideInt4 := writeWideInt4Recipe(t)
	_, table, _ := strings.Cut(runQFS(t, "diff", original, "--view", wideInt4, "--view", "int8", "--view", "mxfp8", "--view", "nvfp4").stdout, " NOTE\n")
	rows := strings.Split(strings.TrimSpace(table), "\n")
	expectedRows := [][2]string{{"nvfp4", "best trade-off"}, {"int8", "best trade-off"}, {"mxfp8", ""}, {"int4", "mostly unconverted"}}
	if len(rows) != len(expectedRows) {
		t.Fatalf("the table is:\n%s", table)
	}
	for index, expected := range expectedRows {
		name, note := expected[0], expected[1]
		view := strings.Replace(name, "int4", wideInt4, 1)
		var plan struct {
			Views []struct {
				Size  int64
				Share float64 `json:"share_converted"`
			}
		}
		if err := json.Unmarshal([]byte(mustRunQFS(t, "plan", original, "--view", view, "--json").stdout), &plan); err != nil {
			t.Fatal(err)
		}
		size, relError := units.FormatSize(plan.Views[0].Size), runDiffJSON(t, 1, original, "--view", view).RelError
		pattern := fmt.Sprintf(`^%s +%s +%.3g +%.1f%% +\S+ +\S+ +0 *%s$`, name, size, relError, 100*plan.Views[0].Share, note)
		if !regexp.MustCompile(pattern).MatchString(rows[index]) {
			t.Errorf("row %d is %q, expected %s", index, rows[index], pattern)
		}
		exported := filepath.Join(t.TempDir(), name)
		mustRunQFS(t, "export", original, exported, "--view", view)
		if text := runQFS(t, "diff", original, exported).stdout; !strings.Contains(text, exported+" ("+size+")") {
			t.Errorf("the export of %s does not have the size %s:\n%s", view, size, text)
		}
	}
}

func TestDiffHeadlineReportsMissingAndNonFiniteTensors(t *testing.T) {
	writeModel := func(tensors ...synth.Tensor) string {
		return writeDiffModel(t, synth.Checkpoint{Config: map[string]any{}, Tensors: append(tensors, synth.New("mlp.up_proj.weight", tensorcodec.BF16, 8, 8))})
	}
	finite := writeModel(synth.New("norm.weight", tensorcodec.BF16, 1))
	nonFinite := writeModel(synth.Tensor{Name: "norm.weight", DType: tensorcodec.BF16, Shape: []int64{1}, Data: bf16NaN})
	for _, c := range []struct {
		a, b, headline string
		exitCode       int
	}{
		{finite, writeModel(), "B does not match A in 1 tensor: 1 only in A.", 1},
		{writeModel(), finite, "B does not match A in 1 tensor: 1 only in B.", 1},
		{finite, nonFinite, "B does not match A in 1 tensor: 1 with a NaN or an infinity on one side.", 1},
		{nonFinite, nonFinite, "A and B both have a NaN or an infinity in 1 tensor, such as norm.weight.", 0},
	} {
		actual := runQFS(t, "diff", c.a, c.b, "--max-error", "1")
		if !strings.Contains(actual.stdout, "\n\n"+c.headline) || actual.exitCode != c.exitCode || c.exitCode == 1 && strings.Contains(actual.stdout, "1.000000") {
			t.Errorf("exit %d, expected %d and %q:\n%s", actual.exitCode, c.exitCode, c.headline, actual.stdout)
		}
	}
}
