package hub

import (
	"bytes"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"qfs/internal/hub/hubtest"
	"qfs/source"
)

const (
	shard = "model.safetensors"
	token = "hf_notARealToken"
)

func requireNoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func assertErrorContains(t *testing.T, err error, substrings ...string) {
	t.Helper()
	for _, substring := range substrings {
		if err == nil || !strings.Contains(err.Error(), substring) {
			t.Errorf("got error %v, expected one containing %q", err, substring)
		}
	}
}

func generateRandomBytes(seed byte, size int) []byte {
	content := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(content)
	return content
}

func writeFiles(t *testing.T, directory string, files map[string][]byte) {
	t.Helper()
	for name, content := range files {
		requireNoError(t, os.MkdirAll(filepath.Dir(filepath.Join(directory, name)), 0o750))
		requireNoError(t, os.WriteFile(filepath.Join(directory, name), content, 0o600))
	}
}

// fixture is a mock Hub that serves a directory, with the environment configured to use it.
type fixture struct {
	*hubtest.Server
	t               *testing.T
	directory, home string
	idleTimeout     time.Duration
}

func serveFiles(t *testing.T, files map[string][]byte, options hubtest.Options) *fixture {
	t.Helper()
	directory := t.TempDir()
	writeFiles(t, directory, files)
	return serveDirectory(t, directory, options)
}

func serveDirectory(t *testing.T, directory string, options hubtest.Options) *fixture {
	t.Helper()
	f := &fixture{t: t, directory: directory, home: t.TempDir(), idleTimeout: time.Minute}
	var err error
	f.Server, err = hubtest.Start(f.directory, options)
	requireNoError(t, err)
	t.Cleanup(f.Close)
	for _, pair := range f.GetEnvironment(f.home) {
		name, value, _ := strings.Cut(pair, "=")
		t.Setenv(name, value)
	}
	return f
}

// openRepo is Open with a short retry backoff.
func (f *fixture) openRepo(spec string) (*Repo, error) {
	s, err := loadSettings()
	requireNoError(f.t, err)
	s.initialBackoff, s.idleTimeout = 100*time.Microsecond, f.idleTimeout
	repo, err := s.open(f.t.Context(), spec)
	if err == nil {
		f.t.Cleanup(func() { requireNoError(f.t, repo.Close()) })
	}
	return repo, err
}

func (f *fixture) openFile(name string) source.File {
	f.t.Helper()
	repo, err := f.openRepo(hubtest.Spec)
	requireNoError(f.t, err)
	file, err := source.OpenFile(repo, name)
	requireNoError(f.t, err)
	f.t.Cleanup(func() { requireNoError(f.t, file.Close()) })
	return file
}

// readFile opens the repository spec and returns the content of the file name.
func (f *fixture) readFile(spec, name string) ([]byte, error) {
	repo, err := f.openRepo(spec)
	if err != nil {
		return nil, err
	}
	return fs.ReadFile(repo, name)
}

func (f *fixture) assertContent(name string, expected []byte) {
	f.t.Helper()
	if actual, err := f.readFile(hubtest.Spec, name); err != nil || !bytes.Equal(actual, expected) {
		f.t.Errorf("%s: got %d bytes and error %v, expected the file's %d bytes", name, len(actual), err, len(expected))
	}
}

func TestRepoImplementsFS(t *testing.T) {
	files := map[string][]byte{
		shard: generateRandomBytes(1, pageSize+100), "config.json": []byte("{}"), "empty": nil,
		"sub/a b#?%é.txt": []byte("special characters"), "sub/deep/m.safetensors": generateRandomBytes(2, 10),
	}
	f := serveFiles(t, files, hubtest.Options{PageSize: 2})
	repo, err := Open(t.Context(), hubtest.Spec)
	requireNoError(t, err)
	defer repo.Close()
	requireNoError(t, fstest.TestFS(repo, shard, "config.json", "empty", "sub/deep/m.safetensors"))
	for name, content := range files {
		f.assertContent(name, content)
	}
	if stored, _ := os.ReadDir(f.home); len(stored) > 0 {
		t.Errorf("HF_HOME contains %v, expected no files", stored)
	}
}

// The server serves listings and files only by commit hash.
func TestRevisionIsResolvedToOneCommit(t *testing.T) {
	f := serveFiles(t, map[string][]byte{shard: {1}}, hubtest.Options{})
	for _, spec := range []string{
		hubtest.Spec + "/", hubtest.Spec + "@main", hubtest.Spec + "@refs/pr/1", hubtest.Spec + "@refs%2Fpr%2F1",
		hubtest.Spec + "@" + hubtest.Commit, "hf://models/" + hubtest.Repo,
	} {
		before := f.RequestCount.Load()
		repo, err := f.openRepo(spec)
		requireNoError(t, err)
		_, err = repo.Open(shard)
		if requests := f.RequestCount.Load() - before; err != nil || repo.Commit != hubtest.Commit || requests != 2 {
			t.Errorf("%s: commit %s after %d requests, error %v", spec, repo.Commit, requests, err)
		}
	}
}

func TestInvalidSpecsSendNoRequest(t *testing.T) {
	f := serveFiles(t, nil, hubtest.Options{})
	for _, spec := range []string{
		"hf://", "hf://a/b/c", "hf://../b", "hf://a/b@", "hf://a/b@../../x", "hf://a/b@%2E%2E", "hf://a/b?x=1", "hf://a--b", "hf://datasets/a/b",
	} {
		_, err := f.openRepo(spec)
		assertErrorContains(t, err, spec+": ", "use hf://org/repo")
	}
	if n := f.RequestCount.Load(); n != 0 {
		t.Errorf("%d requests, expected 0", n)
	}
}

func TestOpenErrorsIncludeCauseAndHint(t *testing.T) {
	private, gated := hubtest.Options{Token: token}, hubtest.Options{Token: token, Gated: true}
	for name, test := range map[string]struct {
		options                     hubtest.Options
		token, spec, file, expected string
	}{
		"private":            {private, "", hubtest.Spec, shard, "private or does not exist, and no token was sent"},
		"invalid token":      {private, "hf_other", hubtest.Spec, shard, "token is invalid"},
		"missing":            {private, token, "hf://test/other", shard, "was not found"},
		"missing revision":   {private, token, hubtest.Spec + "@v2", shard, `no revision "v2"`},
		"gated":              {gated, "", hubtest.Spec, shard, "gated; request access at http://127."},
		"gated, not granted": {gated, "hf_other", hubtest.Spec, shard, "gated, and your token has no access"},
		"only GGUF":          {private, token, hubtest.Spec, "m.gguf", "no safetensors files: qfs reads safetensors, not GGUF"},
		"only pickles":       {private, token, hubtest.Spec, "pytorch_model.bin", "save_pretrained, or use a revision that has safetensors (often @refs/pr/N)"},
		"no weights":         {private, token, hubtest.Spec, "README.md", "no safetensors files; check its name"},
	} {
		t.Run(name, func(t *testing.T) {
			f := serveFiles(t, map[string][]byte{test.file: {1}}, test.options)
			t.Setenv("HF_TOKEN", test.token)
			_, err := f.openRepo(test.spec)
			assertErrorContains(t, err, test.spec, test.expected)
			if n := f.RequestCount.Load(); n > 3 {
				t.Errorf("a permanent error was retried: %d requests", n)
			}
		})
	}
}
