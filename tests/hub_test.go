package tests

import (
	"errors"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"qfs/internal/hub/hubtest"
	"qfs/internal/synth"
)

const hubToken = "hf_notARealToken"

// serveHub serves model from a mock Hub, and sets the test's environment to use it.
func serveHub(t testing.TB, model interface{ Write(directory string) error }, options hubtest.Options) (directory string, server *hubtest.Server) {
	t.Helper()
	directory = t.TempDir()
	if err := model.Write(directory); err != nil {
		t.Fatal(err)
	}
	server, err := hubtest.Start(directory, options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(server.Close)
	for _, pair := range server.GetEnvironment(t.TempDir()) {
		name, value, _ := strings.Cut(pair, "=")
		t.Setenv(name, value)
	}
	t.Setenv("HF_TOKEN", options.Token)
	return directory, server
}

// requireEqualExports exports both sources and compares the outputs.
func requireEqualExports(t *testing.T, remote, local []string) {
	t.Helper()
	actual, expected := filepath.Join(t.TempDir(), "out"), filepath.Join(t.TempDir(), "out")
	result := mustRunQFS(t, append([]string{"export", remote[0], actual}, remote[1:]...)...)
	if strings.Contains(result.stdout+result.stderr, hubToken) {
		t.Errorf("the token was printed: %s%s", result.stdout, result.stderr)
	}
	mustRunQFS(t, append([]string{"export", local[0], expected}, local[1:]...)...)
	requireEqualExceptSource(t, actual, expected)
}

// requireEqualExceptSource runs `diff -r`, and accepts only the lines of qfs.json that identify the repository.
func requireEqualExceptSource(t *testing.T, actual, expected string) {
	t.Helper()
	sourceLines := `^  "source": {$\|^    "commit": "` + hubtest.Commit + `",$\|^    "repository": "` + strings.TrimPrefix(hubtest.Spec, "hf://") + `"$\|^  },$`
	if differences, err := exec.Command("diff", "-r", "-I", sourceLines, actual, expected).CombinedOutput(); err != nil {
		t.Errorf("the exports differ: %v\n%s", err, differences)
	}
}

// The local export does not use the token, so an identical Hub export cannot contain it.
func TestHubExportEqualsLocalExport(t *testing.T) {
	faults := []hubtest.Fault{
		hubtest.RespondWithStatus(http.StatusTooManyRequests, "Retry-After", "1"), hubtest.ResetConnection, hubtest.ResetInBody,
		hubtest.RespondWithStatus(http.StatusBadGateway), hubtest.TruncateBody, hubtest.IgnoreRange, hubtest.StallInBody, hubtest.SendWrongRange,
	}
	var shardRequestCount atomic.Int64
	var serverPointer atomic.Pointer[hubtest.Server]
	directory, server := serveHub(t, synth.MoE(synth.Tiny).BlockFP8().WithShardCount(8), hubtest.Options{
		Token: hubToken, PageSize: 3,
		Fault: func(r hubtest.Request) hubtest.Fault {
			if !strings.HasSuffix(r.File, ".safetensors") {
				return nil
			}
			faultIndex := int(shardRequestCount.Add(1)) - 1
			if faultIndex < len(faults) {
				return faults[faultIndex]
			}
			if faultIndex == 2*len(faults) {
				serverPointer.Load().ExpireSignatures()
			}
			return nil
		},
	})
	serverPointer.Store(server)
	t.Setenv("HF_HUB_DOWNLOAD_TIMEOUT", "1")
	for _, view := range []string{"bf16", "fp4-moe", "nvfp4"} {
		requireEqualExports(t, []string{hubtest.Spec, "--view", view}, []string{directory, "--view", view})
	}
	if shardRequestCount.Load() <= int64(2*len(faults)) || server.TokenLeakCount.Load() != 0 {
		t.Errorf("%d requests for weights; %d sent the token to the storage host", shardRequestCount.Load(), server.TokenLeakCount.Load())
	}
	if stored, _ := os.ReadDir(os.Getenv("HF_HOME")); len(stored) > 0 {
		t.Errorf("HF_HOME contains %v, expected no files", stored)
	}
}

func TestHubExportResumesAfterFailure(t *testing.T) {
	var recovered atomic.Bool
	directory, _ := serveHub(t, synth.Llama(synth.Tiny), hubtest.Options{Fault: func(r hubtest.Request) hubtest.Fault {
		if recovered.Load() || r.File == "" || strings.HasPrefix(r.Header.Get("Range"), "bytes=0-") {
			return nil
		}
		return hubtest.EditResponse(func(header http.Header, body []byte) []byte {
			header.Set("ETag", `"another file"`)
			return make([]byte, len(body))
		})
	}})
	outputDirectory := filepath.Join(t.TempDir(), "out")
	result := runQFS(t, "export", hubtest.Spec, outputDirectory, "--view", "fp8-block128")
	_, err := os.Stat(filepath.Join(outputDirectory, "config.json"))
	if result.exitCode != 2 || !strings.Contains(result.stderr, "model.safetensors: changed on the server") || !errors.Is(err, fs.ErrNotExist) {
		t.Fatalf("exit %d, config.json: %v\n%s", result.exitCode, err, result.stderr)
	}
	recovered.Store(true)
	mustRunQFS(t, "export", hubtest.Spec, outputDirectory, "--view", "fp8-block128")
	localDirectory := t.TempDir()
	mustRunQFS(t, "export", directory, localDirectory, "--view", "fp8-block128")
	requireEqualExceptSource(t, outputDirectory, localDirectory)
}

func TestHubPlanAndLikeFetchOnlyHeaders(t *testing.T) {
	const shardCount, maxMetadataBytes = 2, 2*64<<10 + 16<<10
	reference, server := serveHub(t, synth.Llama(synth.Tiny).BlockFP8().WithShardCount(shardCount), hubtest.Options{})
	mustRunQFS(t, "plan", hubtest.Spec)
	if n := server.FileBytes.Swap(0); n > maxMetadataBytes {
		t.Errorf("plan fetched %d bytes", n)
	}
	model := t.TempDir()
	if err := synth.Llama(synth.Tiny).Write(model); err != nil {
		t.Fatal(err)
	}
	requireEqualExports(t, []string{model, "--like", hubtest.Spec}, []string{model, "--like", reference})
	if n := server.FileBytes.Load(); n > maxMetadataBytes {
		t.Errorf("--like fetched %d bytes, expected at most %d", n, maxMetadataBytes)
	}
}

func TestHubDiffEqualsLocal(t *testing.T) {
	directory, _ := serveHub(t, synth.MoE(synth.Tiny).WithShardCount(2), hubtest.Options{})
	mustRunQFS(t, "diff", hubtest.Spec, directory)
}

func TestHubErrorsAreReportedOnce(t *testing.T) {
	serveHub(t, synth.Llama(synth.Tiny).WithShardCount(3), hubtest.Options{Token: hubToken, Gated: true})
	t.Setenv("HF_TOKEN", "")
	for source, expected := range map[string]string{hubtest.Spec: "is gated", hubtest.Repo: "use " + hubtest.Spec} {
		if result := runQFS(t, "plan", source); result.exitCode != 2 || strings.Count(result.stderr, expected) != 1 {
			t.Errorf("%s: exit %d: %s", source, result.exitCode, result.stderr)
		}
	}
}
