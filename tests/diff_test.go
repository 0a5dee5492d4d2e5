package tests

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"qfs/internal/synth"
	"qfs/tensorcodec"
)

// diffReport is the part of qfs diff --json that the tests read.
type diffReport struct {
	B          string
	RelError   float64 `json:"rel_error"`
	Outliers   int
	Mismatches int `json:"faults"`
	Keep       []string
	Config     []struct{ Key string }
	Tensors    []struct {
		Name, Status string
		RelError     *float64 `json:"rel_error"`
		Expected     float64  `json:"expected_error"`
		Hotspot      *struct {
			First int `json:"first_row"`
			Last  int `json:"last_row"`
		}
	}
	Views []diffReport
}

func runDiffJSON(t *testing.T, exitCode int, args ...string) (report diffReport) {
	t.Helper()
	actual := runQFS(t, append([]string{"diff", "--json"}, args...)...)
	if err := json.Unmarshal([]byte(actual.stdout), &report); err != nil || actual.exitCode != exitCode {
		t.Fatalf("qfs diff %v: exit %d, expected %d; %v\n%s", args, actual.exitCode, exitCode, err, actual.stderr)
	}
	return report
}

func writeDiffModel(t *testing.T, model synth.Checkpoint) string {
	t.Helper()
	directory := t.TempDir()
	if err := model.Write(directory); err != nil {
		t.Fatal(err)
	}
	return directory
}

// exportEditedView exports a view of a single-shard model and rewrites it with edit
// applied to each tensor. An edit that clears the name drops the tensor.
func exportEditedView(t *testing.T, original, view string, edit func(*synth.Tensor)) string {
	t.Helper()
	directory := filepath.Join(t.TempDir(), view)
	mustRunQFS(t, "export", original, directory, "--view", view)
	shard, err := os.ReadFile(filepath.Join(directory, "model.safetensors"))
	if err != nil {
		t.Fatal(err)
	}
	header, err := tensorcodec.ReadHeader(strings.NewReader(string(shard)), int64(len(shard)))
	if err != nil {
		t.Fatal(err)
	}
	var edited synth.Checkpoint
	for _, stored := range header.Tensors {
		tensor := synth.Tensor{Name: stored.Name, DType: stored.DType, Shape: stored.Shape, Data: shard[stored.Offset:][:stored.Size]}
		if edit(&tensor); tensor.Name != "" {
			edited.Tensors = append(edited.Tensors, tensor)
		}
	}
	if err := edited.Write(directory); err != nil {
		t.Fatal(err)
	}
	return directory
}

// addToExponents adds delta to the exponent of each F32 or BF16 in data.
func addToExponents(data []byte, width, delta int) {
	for offset := width - 2; offset < len(data); offset += width {
		highWord := int(data[offset]) + int(data[offset+1])<<8 + delta<<7
		data[offset], data[offset+1] = byte(highWord), byte(highWord>>8)
	}
}

func TestDiffRanksCorruptedTensorFirst(t *testing.T) {
	const attention, expert = "model.layers.1.self_attn.o_proj", "model.layers.1.mlp.experts.1.up_proj"
	original := writeDiffModel(t, synth.MoE(synth.Tiny))
	swapNibbles := func(tensor *synth.Tensor) {
		for i, pair := range tensor.Data {
			tensor.Data[i] = pair<<4 | pair>>4
		}
	}
	for title, c := range map[string]struct {
		view, module, suffix string
		corrupt              func(*synth.Tensor)
		status, finding      string
	}{
		"doubled scales":                {"fp8-block128", expert, ".weight_scale_inv", func(s *synth.Tensor) { addToExponents(s.Data, 4, 1) }, "outlier", "OUTLIER"},
		"halved 4-bit scales":           {"int4", expert, ".weight_scale", func(s *synth.Tensor) { addToExponents(s.Data, 2, -1) }, "outlier", "OUTLIER"},
		"a doubled tensor-wide scale":   {"nvfp4", attention, ".weight_global_scale", func(s *synth.Tensor) { addToExponents(s.Data, 4, 1) }, "outlier", "OUTLIER"},
		"two FP8 rows among FP4 errors": {"fp4-moe", attention, ".weight_scale_inv", func(s *synth.Tensor) { addToExponents(s.Data[:8], 4, 1) }, "outlier", "OUTLIER"},
		"swapped FP4 nibbles":           {"fp4-moe", expert, ".weight", swapNibbles, "outlier", "OUTLIER"},
		"swapped INT4 nibbles":          {"int4", attention, ".weight_packed", swapNibbles, "outlier", "OUTLIER"},
		"one NaN":                       {"fp8-block128", expert, ".weight", func(s *synth.Tensor) { s.Data[777] = 0x7f }, "non_finite", "0 in A, 1 in B"},
		"a missing tensor":              {"fp8-block128", "model.norm", ".weight", func(s *synth.Tensor) { s.Name = "" }, "only_in_a", "only in A"},
	} {
		t.Run(title, func(t *testing.T) {
			corrupted := exportEditedView(t, original, c.view, func(tensor *synth.Tensor) {
				if tensor.Name == c.module+c.suffix {
					c.corrupt(tensor)
				}
			})
			report := runDiffJSON(t, 1, original, corrupted)
			if first := report.Tensors[0]; first.Name != c.module+".weight" || first.Status != c.status || report.Outliers+report.Mismatches != 1 {
				t.Errorf("first tensor is %s with status %s; report has %d outliers and %d mismatches", first.Name, first.Status, report.Outliers, report.Mismatches)
			}
			_, table, _ := strings.Cut(runQFS(t, "diff", original, corrupted).stdout, "FINDING\n")
			if line, _, _ := strings.Cut(table, "\n"); !strings.HasPrefix(line, c.module+".weight ") || !strings.Contains(line, c.finding) {
				t.Errorf("the first line of the table is %q", line)
			}
			if c.status != "outlier" {
				runDiffJSON(t, 1, original, corrupted, "--max-error", "1000")
			}
		})
	}
}

func TestDiffFindsOneWrongScaleInALargeTensor(t *testing.T) {
	original := writeDiffModel(t, synth.Checkpoint{Config: map[string]any{}, Tensors: []synth.Tensor{synth.New("mlp.down_proj.weight", tensorcodec.BF16, 4096, 1024)}})
	corrupted := exportEditedView(t, original, "fp8-block128", func(tensor *synth.Tensor) {
		if strings.HasSuffix(tensor.Name, "scale_inv") {
			addToExponents(tensor.Data[4*(20*8+3):][:4], 4, -1)
		}
	})
	actual := runDiffJSON(t, 1, original, corrupted).Tensors[0]
	if actual.Status != "outlier" || actual.Hotspot == nil || actual.Hotspot.First != 20*128 || actual.Hotspot.Last != 21*128-1 {
		t.Errorf("%s with the hotspot %+v, expected rows 2560 to 2687", actual.Status, actual.Hotspot)
	}
}

func TestDiffEstimatesErrorOfEachScheme(t *testing.T) {
	args := []string{writeDiffModel(t, synth.MoE(synth.Tiny).F32())}
	names := []string{"bf16", "fp8-block128", "fp8-1d-256", "fp4-moe", "fp8-dynamic", "fp8-tensor", "int8", "int4", "mxfp4", "nvfp4"}
	for _, name := range names {
		args = append(args, "--view", name)
	}
	views := runDiffJSON(t, 1, args...).Views
	if len(views) != len(names) {
		t.Fatalf("%d reports for %d views", len(views), len(names))
	}
	for _, view := range views {
		worst := view.Tensors[0]
		if view.Outliers+view.Mismatches > 0 || worst.Status != "differs" {
			t.Errorf("%s: %s is %s", view.B, worst.Name, worst.Status)
		} else if ratio := *worst.RelError / worst.Expected; ratio < 0.75 || ratio > 1.25 {
			t.Errorf("%s: %s has an error of %g, expected %g", view.B, worst.Name, *worst.RelError, worst.Expected)
		}
	}
}

func TestDiffOfAViewEqualsDiffOfItsExport(t *testing.T) {
	for _, model := range []synth.Checkpoint{synth.Qwen35(synth.Tiny), synth.Llama4(synth.Tiny).WithShardCount(3)} {
		original, exported := writeDiffModel(t, model), filepath.Join(t.TempDir(), "out")
		mustRunQFS(t, "export", original, exported, "--view", "fp8-block128")
		direct, stored := runDiffJSON(t, 0, original, "--view", "fp8-block128", "--max-error", "0.03"), runDiffJSON(t, 1, original, exported, "--max-error", "0.02")
		if direct.RelError != stored.RelError || direct.RelError < 0.005 || stored.Mismatches > 0 {
			t.Errorf("the view's error is %g, and its export's %g with %d mismatches", direct.RelError, stored.RelError, stored.Mismatches)
		}
		if len(stored.Config) != 1 || stored.Config[0].Key != "quantization_config" {
			t.Errorf("the settings that differ are %v", stored.Config)
		}
	}
}

func TestDiffExitsZeroForEqualValues(t *testing.T) {
	model := synth.MoE(synth.Tiny)
	original := writeDiffModel(t, model)
	model.Config["note"] = "resharded"
	actual := mustRunQFS(t, "diff", original, writeDiffModel(t, model.WithShardCount(4))).stdout
	if !strings.Contains(actual, "The values are equal.") || !strings.Contains(actual, `"resharded"`) {
		t.Errorf("the report is:\n%s", actual)
	}
}

func TestDiffGroupsMissingTensorsIntoRanges(t *testing.T) {
	size := synth.Size{Layers: 9, Hidden: 64, Intermediate: 8, Vocabulary: 8}
	fullModel := writeDiffModel(t, synth.Llama(size))
	size.Layers = 2
	if actual := runQFS(t, "diff", fullModel, writeDiffModel(t, synth.Llama(size))); actual.exitCode != 1 || !strings.Contains(actual.stdout, "model.layers.{2-8}.mlp.up_proj.weight") {
		t.Errorf("exit %d with:\n%s", actual.exitCode, actual.stdout)
	}
}

func TestDiffSuggestsACommandThatWorksInAShell(t *testing.T) {
	const specialName = "odd.it's $(a) ?,\x1b[2J.o_proj"
	model := synth.MoE(synth.Size{Layers: 4, Hidden: 128, Intermediate: 128, Experts: 2, Vocabulary: 8})
	model.Tensors = append(model.Tensors, synth.New(specialName+".weight", tensorcodec.BF16, 128, 128))
	original := writeDiffModel(t, model)
	corrupted := exportEditedView(t, original, "fp8-block128", func(tensor *synth.Tensor) {
		module, isScale := strings.CutSuffix(tensor.Name, ".weight_scale_inv")
		if isScale && (module == specialName || module == "model.layers.2.self_attn.k_proj" || strings.HasSuffix(module, "experts.1.up_proj") && !strings.Contains(module, "layers.0")) {
			addToExponents(tensor.Data, 4, 1)
		}
	})
	command := findSuggestedCommand(t, runQFS(t, "diff", original, corrupted, "--max-error", "0.03").stdout)
	report := runSuggestedCommand(t, command)
	for _, tensor := range report.Tensors {
		isExpert := strings.Contains(tensor.Name, "experts") && !strings.Contains(tensor.Name, "layers.0")
		isFused := strings.HasPrefix(tensor.Name, "model.layers.2.self_attn") && !strings.Contains(tensor.Name, "o_proj")
		if isKept := isExpert || isFused || strings.HasPrefix(tensor.Name, specialName); strings.Contains(tensor.Name, "_proj") && isKept != (tensor.Status == "equal") {
			t.Errorf("%q is %s under %s", tensor.Name, tensor.Status, command)
		}
	}
}

func TestDiffRejectsInvalidArguments(t *testing.T) {
	valid, userFile := writeDiffModel(t, synth.Llama(synth.Tiny)), filepath.Join(t.TempDir(), "notes.txt")
	if err := os.WriteFile(userFile, []byte("<!doctype html>mine"), 0o644); err != nil {
		t.Fatal(err)
	}
	for message, args := range map[string][]string{
		"nothing to compare with":         {valid},
		"not both":                        {valid, valid, "--keep", "*"},
		"must be 0 or more":               {valid, valid, "--max-error", "NaN"},
		"codes without a scale":           {valid, getCasePath("core/missing-scale")},
		getCasePath("core/missing-shard"): {getCasePath("core/missing-shard"), valid},
		"never writes into":               {valid, valid, "--html", filepath.Join(valid, "config.json")},
		"qfs did not write it":            {valid, valid, "--html", userFile},
		"no such file":                    {valid, valid, "--html", filepath.Join(t.TempDir(), "absent", "page.html")},
	} {
		if actual := runQFS(t, slices.Concat([]string{"diff"}, args)...); actual.exitCode != 2 || actual.stdout != "" || !strings.Contains(actual.stderr, message) {
			t.Errorf("%v: exit %d with %q, expected 2 with %q", args, actual.exitCode, actual.stderr, message)
		}
	}
	if content, err := os.ReadFile(userFile); string(content) != "<!doctype html>mine" {
		t.Errorf("the existing file was changed to %q: %v", content, err)
	}
}
