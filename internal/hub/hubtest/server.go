// Package hubtest serves a directory as a Hugging Face Hub repository on loopback,
// for tests and benchmarks. As on the real Hub, listings are paginated, and
// requests for weights are redirected to signed URLs on a second host. A signature
// is valid only for GET, and only for the Range of the request that obtained it, if any.
package hubtest

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"qfs/internal/filenames"
)

// Identifiers of the only repository on a Server. Its branches are main and refs/pr/1.
const (
	Repo   = "test/model"
	Spec   = "hf://" + Repo
	Commit = "0123456789abcdef0123456789abcdef01234567"
)

// Options configure the repository and the network. The zero value is a public
// repository with no added latency, bandwidth limit or faults.
type Options struct {
	// Latency delays every response.
	Latency time.Duration
	// BytesPerSecond limits the combined rate of all file transfers.
	BytesPerSecond int64
	// PageSize is the number of entries on a page of the listing; 1000 if zero.
	PageSize int
	// Token, if set, is required for all requests, or with Gated only for file downloads.
	Token string
	Gated bool
	// ResolverQuota, if set, is the number of requests to /resolve/ after which they get status 429.
	ResolverQuota int
	// ServesDirectly serves file content at /resolve/ without a redirect, as some mirrors do.
	ServesDirectly bool
	// Fault, if set, selects the fault to inject into each request. It is called concurrently.
	Fault func(Request) Fault
}

// Request describes a request to [Options.Fault].
type Request struct {
	*http.Request
	// Number is the request's sequence number, starting at 1.
	Number int64
	// File is the file name if the response contains file content, and otherwise empty.
	File string
}

// Server is a running mock Hub.
type Server struct {
	// URL is the value for HF_ENDPOINT.
	URL string
	// RequestCount counts all requests, RedirectCount those redirected to a signed
	// URL, and TokenLeakCount those that sent credentials to the storage host.
	RequestCount, RedirectCount, TokenLeakCount atomic.Int64
	// FileBytes counts the bytes of files that were sent.
	FileBytes atomic.Int64

	options             Options
	directory           string
	entries             []listingEntry
	hub, storage        *httptest.Server
	limiter             bandwidthLimiter
	resolver            resolverCounter
	signatureGeneration atomic.Int64
}

type listingEntry struct {
	Type string    `json:"type"`
	Path string    `json:"path"`
	Size int64     `json:"size"`
	OID  string    `json:"oid"`
	LFS  *lfsEntry `json:"lfs,omitempty"`
}

type lfsEntry struct {
	OID string `json:"oid"`
}

// Start serves the files that directory contains at the time of the call.
func Start(directory string, options Options) (*Server, error) {
	s := &Server{options: options, directory: directory, limiter: bandwidthLimiter{bytesPerSecond: options.BytesPerSecond}}
	err := fs.WalkDir(os.DirFS(directory), ".", func(name string, _ fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		info, err := os.Stat(filepath.Join(directory, name))
		if err != nil {
			return err
		}
		listed := listingEntry{Type: "file", Path: name, Size: info.Size(), OID: s.BlobHash(name)[:40]}
		if info.IsDir() {
			listed.Type = "directory"
		} else if isLFSFile(name) {
			listed.LFS = &lfsEntry{OID: s.BlobHash(name)}
		}
		s.entries = append(s.entries, listed)
		return nil
	})
	if err != nil {
		return nil, err
	}
	// The hub's handlers read both addresses, so it starts last.
	s.storage = httptest.NewServer(s.newHandler(s.routeStorage))
	s.hub = httptest.NewUnstartedServer(s.newHandler(s.routeHub))
	s.URL = "http://" + s.hub.Listener.Addr().String()
	s.hub.Start()
	return s, nil
}

// Close stops the server.
func (s *Server) Close() {
	for _, host := range []*httptest.Server{s.hub, s.storage} {
		host.CloseClientConnections()
		host.Close()
	}
}

// GetEnvironment returns NAME=value pairs that configure a client for this server,
// set HF_HOME to home and clear the user's own settings.
func (s *Server) GetEnvironment(home string) []string {
	return []string{
		"HF_ENDPOINT=" + s.URL, "HF_HOME=" + home, "HF_HUB_CACHE=", "HUGGINGFACE_HUB_CACHE=", "HF_TOKEN=", "HUGGING_FACE_HUB_TOKEN=",
		"HF_TOKEN_PATH=", "HF_HUB_DISABLE_IMPLICIT_TOKEN=", "HF_HUB_OFFLINE=", "TRANSFORMERS_OFFLINE=", "HF_HUB_DOWNLOAD_TIMEOUT=",
	}
}

// ExpireSignatures invalidates all signed URLs issued so far.
func (s *Server) ExpireSignatures() { s.signatureGeneration.Add(1) }

// BlobHash returns a hash of the file's name, size and mtime. It reads no content,
// so that a sparse 1 TiB file is served without delay. Only an adapter has the hash of
// its content, as on the Hub, because qfs records that.
func (s *Server) BlobHash(name string) string {
	if name == "adapter_model.safetensors" {
		content, _ := os.ReadFile(filepath.Join(s.directory, name)) // a download reports the error
		return fmt.Sprintf("%x", sha256.Sum256(content))
	}
	identity := name
	if info, err := os.Stat(filepath.Join(s.directory, name)); err == nil {
		identity = fmt.Sprint(name, info.Size(), info.ModTime().UnixNano())
	}
	hash := fmt.Sprintf("%x", sha256.Sum256([]byte(identity)))
	if isLFSFile(name) {
		return hash
	}
	return hash[:40]
}

func isLFSFile(name string) bool { return filenames.IsSafetensors(name) }
