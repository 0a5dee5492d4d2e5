package tests

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/tidwall/gjson"

	"qfs/internal/jsonedit"
	"qfs/tensorcodec"
)

// Each directory below testdata/cases contains a source checkpoint and a case.json
// that lists runs. A run has a view, args and its expected result:
//
//	refuse      substrings of the error message, if qfs must reject the run
//	tensors     every tensor, as "DTYPE [shape] sha256"
//	config      values required in config.json; no_config, keys that must be absent
//	skipped     modules required in both skip lists
//	files       sidecar files copied unchanged; same_files, shards copied unchanged
//	no_files    files that must be absent

func TestCasesThroughExport(t *testing.T) {
	forEachRun(t, func(t *testing.T, source string, args []string, run gjson.Result) {
		outputDirectory := filepath.Join(t.TempDir(), "out")
		result := runQFS(t, append([]string{"export", source, outputDirectory}, args...)...)
		switch _, err := os.Stat(filepath.Join(outputDirectory, "config.json")); {
		case !run.Get("refuse").Exists() && result.exitCode == 0:
			checkRun(t, outputDirectory, source, run)
		case result.exitCode != 2 || err == nil:
			t.Fatalf("exit code %d, stat of config.json: %v: %s", result.exitCode, err, result.stderr)
		default:
			checkRejection(t, result.stderr, run)
		}
	})
}

func TestCasesThroughMount(t *testing.T) {
	forEachRun(t, func(t *testing.T, source string, args []string, run gjson.Result) {
		requireFUSE(t)
		if result := runQFS(t, append([]string{"plan", source}, args...)...); result.exitCode != 0 {
			mountpoint := currentUser.makeMountpoint(t)
			mountCommand := startProcess(t, currentUser.newQFSCommand(mountpoint, append([]string{"mount", source, mountpoint}, args...)...))
			if code := mountCommand.wait(t); code != 2 {
				t.Fatalf("exit code %d, expected 2", code)
			}
			checkRejection(t, mountCommand.stderr.String(), run)
			return
		}
		m := mountQFS(t, source, args...)
		view := m.path(run.Get("view").Str)
		if !run.Get("refuse").Exists() {
			checkRun(t, view, source, run)
			return
		}
		// Invalid weight values are detected only when they are read.
		if err := os.CopyFS(t.TempDir(), os.DirFS(view)); err == nil {
			t.Fatal("reading the view succeeded, expected an I/O error")
		}
		m.stderr.waitForText(t, run.Get("refuse.0").Str)
		checkRejection(t, m.stderr.String(), run)
	})
}

func forEachRun(t *testing.T, runTest func(t *testing.T, source string, args []string, run gjson.Result)) {
	casePaths, err := filepath.Glob("testdata/cases/*/*/case.json")
	if err != nil || len(casePaths) == 0 {
		t.Fatal("no case.json found in testdata/cases:", err)
	}
	for _, casePath := range casePaths {
		directory := filepath.Dir(casePath)
		for _, run := range readJSON(t, casePath).Get("runs").Array() {
			args := toStrings(run.Get("args"))
			name := strings.TrimPrefix(directory, "testdata/cases/") + "/" + strings.Join(append([]string{run.Get("view").Str}, args...), " ")
			if flagIndex := slices.Index(args, "--like"); flagIndex >= 0 {
				args[flagIndex+1] = filepath.Join(directory, args[flagIndex+1])
			} else {
				args = append(args, "--view", run.Get("view").Str)
			}
			t.Run(name, func(t *testing.T) { runTest(t, filepath.Join(directory, "source"), args, run) })
		}
	}
}

func readFile(t *testing.T, path ...string) []byte {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(path...))
	requireNoError(t, err)
	return content
}

func readJSON(t *testing.T, path ...string) gjson.Result {
	t.Helper()
	text, err := jsonedit.ParseLenient(readFile(t, path...))
	requireNoError(t, err)
	return gjson.ParseBytes(text)
}

func toStrings(array gjson.Result) (stringValues []string) {
	for _, element := range array.Array() {
		stringValues = append(stringValues, element.Str)
	}
	return stringValues
}

func checkRejection(t *testing.T, message string, run gjson.Result) {
	t.Helper()
	if !run.Get("refuse").Exists() || strings.Contains(message, "goroutine ") {
		t.Fatal(message)
	}
	for _, substring := range toStrings(run.Get("refuse")) {
		if !strings.Contains(message, substring) {
			t.Errorf("the error message does not contain %q: %s", substring, message)
		}
	}
}

func checkRun(t *testing.T, outputDirectory, source string, run gjson.Result) {
	t.Helper()
	for _, name := range toStrings(run.Get("no_files")) {
		if _, err := os.Stat(filepath.Join(outputDirectory, name)); err == nil {
			t.Errorf("the output contains the excluded file %s", name)
		}
	}
	for _, name := range append(toStrings(run.Get("files")), toStrings(run.Get("same_files"))...) {
		if !bytes.Equal(readFile(t, outputDirectory, name), readFile(t, source, name)) {
			t.Errorf("%s differs from the source file", name)
		}
	}
	checkTensors(t, outputDirectory, source, run.Get("tensors"))

	config := readJSON(t, outputDirectory, "config.json")
	if expected := run.Get("config"); expected.Exists() && !containsJSON(config, expected) {
		t.Errorf("config.json is %s, expected it to contain %s", config, expected)
	}
	for _, key := range toStrings(run.Get("no_config")) {
		if config.Get(key).Exists() {
			t.Errorf("config.json still contains key %s", key)
		}
	}
	for _, module := range toStrings(run.Get("skipped")) {
		for _, key := range []string{"ignored_layers", "modules_to_not_convert"} {
			if !slices.Contains(toStrings(config.Get("quantization_config."+key)), module) {
				t.Errorf("%s does not contain module %s", key, module)
			}
		}
	}
}

// containsJSON reports whether actual contains expected. Objects in actual may
// have extra keys, and numbers are compared as literals.
func containsJSON(actual, expected gjson.Result) bool {
	if expected.Type == gjson.String {
		return actual.Type == gjson.String && actual.Str == expected.Str
	}
	if !expected.IsObject() {
		return actual.Get("@ugly").Raw == expected.Get("@ugly").Raw && actual.Exists()
	}
	members := actual.Map()
	for key, value := range expected.ForEach {
		if !containsJSON(members[key.Str], value) {
			return false
		}
	}
	return actual.IsObject()
}

func checkTensors(t *testing.T, outputDirectory, source string, expected gjson.Result) {
	t.Helper()
	parseHeader := func(file []byte) *tensorcodec.Header {
		header, err := tensorcodec.ReadHeader(bytes.NewReader(file), int64(len(file)))
		requireNoError(t, err)
		return header
	}
	stringValues := func(object gjson.Result) map[string]string {
		members := map[string]string{}
		for key, value := range object.ForEach {
			members[key.Str] = value.Str
		}
		return members
	}
	digests, shardByTensor, totalSize := map[string]string{}, map[string]string{}, int64(0)
	shards, err := filepath.Glob(filepath.Join(outputDirectory, "*.safetensors"))
	requireNoError(t, err)
	for _, path := range shards {
		shard := filepath.Base(path)
		file, sourceContent := readFile(t, path), readFile(t, source, shard)
		header := parseHeader(file)
		if len(header.Tensors) == 0 || !cmp.Equal(header.Metadata, parseHeader(sourceContent).Metadata) {
			t.Errorf("shard %s has no tensors, or its metadata differs from the source shard's", shard)
		}
		for _, tensor := range header.Tensors {
			if shardByTensor[tensor.Name] != "" || tensor.Size > 0 && tensor.Offset%tensor.DType.Alignment() != 0 && !bytes.Equal(file, sourceContent) {
				t.Errorf("tensor %s is unaligned or duplicated across shards", tensor.Name)
			}
			shape := strings.ReplaceAll(fmt.Sprint(tensor.Shape), " ", ", ")
			digests[tensor.Name] = fmt.Sprintf("%s %s %x", tensor.DType, shape, sha256.Sum256(file[tensor.Offset:][:tensor.Size]))
			shardByTensor[tensor.Name], totalSize = shard, totalSize+tensor.Size
		}
	}
	if diff := cmp.Diff(stringValues(expected), digests); diff != "" {
		t.Error(diff)
	}
	const indexName = "model.safetensors.index.json"
	if _, err := os.Stat(filepath.Join(source, indexName)); err == nil {
		index := readJSON(t, outputDirectory, indexName)
		if diff := cmp.Diff(shardByTensor, stringValues(index.Get("weight_map"))); diff != "" || index.Get("metadata.total_size").Int() != totalSize {
			t.Errorf("the shard index does not match the shards: %s", index)
		}
	}
}
