package hub

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http/httpproxy"
)

type settings struct {
	endpoint       *url.URL
	token          string
	cacheDirectory string
	offline        bool
	proxy          func(*url.URL) (*url.URL, error)
	// idleTimeout is the maximum time that a connection may transfer no data.
	idleTimeout time.Duration
	// initialBackoff is the delay before the first retry; it doubles with each retry.
	initialBackoff time.Duration
}

// loadSettings reads the environment like constants.py and utils/_auth.py of huggingface_hub.
func loadSettings() (settings, error) {
	home := expandPath(cmp.Or(os.Getenv("HF_HOME"), filepath.Join(cmp.Or(os.Getenv("XDG_CACHE_HOME"), "~/.cache"), "huggingface")))
	s := settings{
		cacheDirectory: expandPath(cmp.Or(getFirstEnv("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"), filepath.Join(home, "hub"))),
		offline:        isTrue(getFirstEnv("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE")),
		proxy:          loadProxyConfig(),
		idleTimeout:    10 * time.Second,
		initialBackoff: 250 * time.Millisecond,
	}
	if s.offline {
		return s, nil
	}
	endpoint, err := url.Parse(strings.TrimRight(cmp.Or(os.Getenv("HF_ENDPOINT"), "https://huggingface.co"), "/"))
	if err != nil || endpoint.Host == "" || endpoint.Scheme != "https" && endpoint.Scheme != "http" {
		return s, errors.New("HF_ENDPOINT is not a URL such as https://huggingface.co")
	}
	s.endpoint = endpoint
	if text := os.Getenv("HF_HUB_DOWNLOAD_TIMEOUT"); text != "" {
		seconds, err := strconv.ParseUint(text, 10, 32)
		if err != nil {
			return s, fmt.Errorf("HF_HUB_DOWNLOAD_TIMEOUT is %q, not a non-negative integer number of seconds", text)
		}
		s.idleTimeout = cmp.Or(time.Duration(seconds)*time.Second, s.idleTimeout)
	}
	s.token, err = findToken(home)
	return s, err
}

func findToken(home string) (string, error) {
	if isTrue(os.Getenv("HF_HUB_DISABLE_IMPLICIT_TOKEN")) {
		return "", nil
	}
	if token := strings.TrimSpace(getFirstEnv("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN")); token != "" {
		return token, nil
	}
	tokenFileContent, err := os.ReadFile(expandPath(cmp.Or(os.Getenv("HF_TOKEN_PATH"), filepath.Join(home, "token"))))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", fmt.Errorf("reading the token: %w; set HF_TOKEN, or HF_HUB_DISABLE_IMPLICIT_TOKEN=1 to send no token", err)
	}
	return strings.TrimSpace(string(tokenFileContent)), nil
}

// loadProxyConfig extends Go's proxy variables with ALL_PROXY, which Python's HTTP
// clients support.
func loadProxyConfig() func(*url.URL) (*url.URL, error) {
	config, allProxy := httpproxy.FromEnvironment(), getFirstEnv("all_proxy", "ALL_PROXY")
	config.HTTPProxy, config.HTTPSProxy = cmp.Or(config.HTTPProxy, allProxy), cmp.Or(config.HTTPSProxy, allProxy)
	return config.ProxyFunc()
}

func getFirstEnv(names ...string) string {
	for _, name := range names {
		if value := os.Getenv(name); value != "" {
			return value
		}
	}
	return ""
}

func isTrue(value string) bool {
	return slices.Contains([]string{"1", "ON", "YES", "TRUE"}, strings.ToUpper(value))
}

// expandPath expands a leading ~ and the environment variables that are set.
func expandPath(path string) string {
	if home, err := os.UserHomeDir(); err == nil && (path == "~" || strings.HasPrefix(path, "~/")) {
		path = home + path[1:]
	}
	return os.Expand(path, func(name string) string { return cmp.Or(os.Getenv(name), "$"+name) })
}
