package hub

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"qfs/internal/hub/hubtest"
)

func TestEnvironmentPrecedenceMatchesHuggingfaceHub(t *testing.T) {
	home := t.TempDir()
	writeFiles(t, home, map[string][]byte{
		".cache/huggingface/token": []byte("default\r\n"), "xdg/huggingface/token": []byte("xdg"), "hf/token": []byte("home"), "other": []byte("path"),
	})
	serveFiles(t, nil, hubtest.Options{})
	t.Setenv("HOME", home)
	t.Setenv("HF_HOME", "")
	// Each setting overrides those before it.
	for _, step := range []struct{ name, value, token, cache string }{
		{"XDG_CACHE_HOME", "", "default", ".cache/huggingface/hub"},
		{"XDG_CACHE_HOME", home + "/xdg", "xdg", "xdg/huggingface/hub"},
		{"HF_HOME", "~/hf", "home", "hf/hub"},
		{"HUGGINGFACE_HUB_CACHE", "$HOME/legacy", "home", "legacy"},
		{"HF_HUB_CACHE", "${HOME}/models", "home", "models"},
		{"HF_TOKEN_PATH", "~/other", "path", "models"},
		{"HUGGING_FACE_HUB_TOKEN", "legacy", "legacy", "models"},
		{"HF_TOKEN", " variable\n", "variable", "models"},
		{"HF_HUB_DISABLE_IMPLICIT_TOKEN", "yes", "", "models"},
	} {
		t.Setenv(step.name, step.value)
		s, err := loadSettings()
		if err != nil || s.token != step.token || s.cacheDirectory != filepath.Join(home, step.cache) {
			t.Errorf("with %s: token %q, cache %s, error %v", step.name, s.token, s.cacheDirectory, err)
		}
	}
	for _, name := range []string{"HF_HUB_DOWNLOAD_TIMEOUT", "HF_ENDPOINT"} {
		t.Setenv(name, "invalid")
		_, err := loadSettings()
		assertErrorContains(t, err, name)
	}
}

func TestProxyVariables(t *testing.T) {
	for _, name := range []string{"HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"} {
		t.Setenv(name, "")
		t.Setenv(strings.ToLower(name), "")
	}
	request := &http.Request{URL: &url.URL{Scheme: "https", Host: "hub.invalid"}}
	for _, step := range []struct{ name, value, expected string }{
		{"ALL_PROXY", "socks5://all.invalid", "socks5://all.invalid"},
		{"https_proxy", "http://secure.invalid", "http://secure.invalid"},
		{"NO_PROXY", "hub.invalid", "<nil>"},
	} {
		t.Setenv(step.name, step.value)
		if actual, err := newTransport(settings{proxy: loadProxyConfig()}).Proxy(request); fmt.Sprint(actual) != step.expected {
			t.Errorf("with %s: proxy %v, error %v", step.name, actual, err)
		}
	}
}

// The other hosts differ from the endpoint only in their port, the smallest
// difference between origins.
func TestTokenIsSentOnlyToEndpoint(t *testing.T) {
	var pageCount, leakCount atomic.Int64
	otherServer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		pageCount.Add(1)
		if strings.Contains(fmt.Sprint(r.Header, r.URL), token) {
			leakCount.Add(1)
		}
		fmt.Fprint(w, "[]")
	}))
	defer otherServer.Close()
	f := serveFiles(t, map[string][]byte{shard: {1, 2}}, hubtest.Options{Token: token, Fault: func(r hubtest.Request) hubtest.Fault {
		if !strings.Contains(r.URL.Path, "/tree/") {
			return nil
		}
		return hubtest.EditResponse(func(header http.Header, body []byte) []byte {
			header.Set("Link", "<"+otherServer.URL+`>; rel="next"`)
			return body
		})
	}})
	writeFiles(t, f.home, map[string][]byte{"token": []byte(token + "\n")})
	f.assertContent(shard, []byte{1, 2})
	if pageCount.Load() != 1 || f.RedirectCount.Load() != 1 || leakCount.Load()+f.TokenLeakCount.Load() != 0 {
		t.Errorf("%d leaks in %d pages, %d in %d redirects", leakCount.Load(), pageCount.Load(), f.TokenLeakCount.Load(), f.RedirectCount.Load())
	}
}

func TestHTTPSIsNeverDowngraded(t *testing.T) {
	f := serveFiles(t, nil, hubtest.Options{})
	request := httptest.NewRequest(http.MethodGet, f.URL, nil)
	transport := tokenTransport{next: http.DefaultTransport, endpoint: &url.URL{Scheme: "https", Host: request.URL.Host}, token: token}
	_, err := transport.RoundTrip(request) //nolint:bodyclose // There must be no response.
	assertErrorContains(t, err, "unencrypted")
}

func TestErrorsRedactToken(t *testing.T) {
	for _, status := range []int{http.StatusBadRequest, http.StatusForbidden, http.StatusBadGateway} {
		f := serveFiles(t, nil, injectIntoAllRequests(hubtest.RespondWithStatus(status, "X-Error-Message", "you sent Bearer "+token)))
		t.Setenv("HF_TOKEN", token)
		_, err := f.openRepo(hubtest.Spec)
		assertErrorContains(t, err, "you sent Bearer <token>")
	}
}
