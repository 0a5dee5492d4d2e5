package hub

import (
	"bytes"
	"io/fs"
	"log/slog"
	"net/http"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"qfs/internal/hub/hubtest"
	"qfs/internal/logging"
)

func TestDebugLogReportsRequestsWithoutSecrets(t *testing.T) {
	const signaturePrefix = "signed-"
	echoSecrets := func(w http.ResponseWriter, r *http.Request, _ http.HandlerFunc) {
		w.Header().Set("X-Error-Message", token+" denied for "+r.URL.String())
		w.WriteHeader(http.StatusForbidden)
	}
	// The transport error of a closed connection contains the signed URL.
	closeConnection := func(w http.ResponseWriter, _ *http.Request, _ http.HandlerFunc) {
		if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
			_ = conn.Close()
		}
	}
	var fileRequestCount atomic.Int64
	f := serveFiles(t, map[string][]byte{shard: make([]byte, 10)}, hubtest.Options{Token: token, Fault: func(r hubtest.Request) hubtest.Fault {
		if r.File == "" {
			return nil
		}
		return map[int64]hubtest.Fault{1: closeConnection, 2: echoSecrets}[fileRequestCount.Add(1)]
	}})
	t.Setenv("HF_TOKEN", token)
	s, err := loadSettings()
	requireNoError(t, err)
	s.initialBackoff = 100 * time.Microsecond

	var output bytes.Buffer
	logger := slog.New(slog.NewTextHandler(&output, &slog.HandlerOptions{Level: slog.LevelDebug}))
	repo, err := s.open(logging.NewContext(t.Context(), logger), hubtest.Spec)
	requireNoError(t, err)
	_, err = fs.ReadFile(repo, shard)
	requireNoError(t, repo.Close()) // Close waits for the goroutines that write to output.
	requireNoError(t, err)

	const fileAttributes = ` file=model.safetensors range="bytes=0-9" `
	for _, pattern := range []string{
		`"hub request" api=revision attempt=1 host=\S+ status=200`,
		`"hub request" api=tree attempt=1 host=\S+ status=200`,
		`"hub repository opened" repository=test/model commit=` + hubtest.Commit,
		`"hub request"` + fileAttributes + `attempt=1 host=\S+ duration=\S+ error=`,
		`"hub retry"` + fileAttributes + `attempt=1 backoff=`,
		`"hub request"` + fileAttributes + `attempt=2 host=\S+ status=403 .*<token> denied for /blob`,
		`"hub request" file=model.safetensors attempt=1 host=\S+ status=302`,
		`"hub request"` + fileAttributes + `attempt=1 host=\S+ status=206`,
	} {
		if !regexp.MustCompile(pattern).Match(output.Bytes()) {
			t.Errorf("no record matches %s:\n%s", pattern, &output)
		}
	}
	for _, secret := range []string{token, signaturePrefix, "Signature"} {
		if strings.Contains(output.String(), secret) {
			t.Errorf("the log contains %q:\n%s", secret, &output)
		}
	}
	if f.RedirectCount.Load() == 0 {
		t.Error("no request used a signed URL")
	}
}
