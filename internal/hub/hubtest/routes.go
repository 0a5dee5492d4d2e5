package hubtest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"strings"
	"time"
)

// resolveCachePrefix is where the Hub serves the files that are not in LFS.
const resolveCachePrefix = "/api/resolve-cache/models/" + Repo + "/" + Commit + "/"

// route returns the name of the requested file, if any, and the default handler.
type route func(*http.Request) (file string, handler http.HandlerFunc)

func (s *Server) newHandler(resolveRoute route) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		sequenceNumber := s.RequestCount.Add(1)
		file, handler := resolveRoute(r)
		time.Sleep(s.options.Latency)
		if file != "" {
			w = meteredWriter{ResponseWriter: w, server: s}
		}
		if s.options.Fault != nil {
			if fault := s.options.Fault(Request{Request: r, Number: sequenceNumber, File: file}); fault != nil {
				fault(w, r, handler)
				return
			}
		}
		handler(w, r)
	}
}

func (s *Server) routeHub(r *http.Request) (string, http.HandlerFunc) {
	name, isFile := strings.CutPrefix(r.URL.Path, "/"+Repo+"/resolve/"+Commit+"/")
	api, isAPI := strings.CutPrefix(r.URL.EscapedPath(), "/api/models/"+Repo+"/")
	credentials := r.Header.Get("Authorization")
	denied := s.options.Token != "" && credentials != "Bearer "+s.options.Token
	cachedName, isCached := strings.CutPrefix(r.URL.Path, resolveCachePrefix)
	if isFile && !s.resolver.admitRequest(name, s.signatureGeneration.Load(), s.options.ResolverQuota) {
		return "", func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("RateLimit", `"resolvers";r=0;t=3600`)
			w.WriteHeader(http.StatusTooManyRequests)
		}
	}
	if isCached {
		name, isFile = cachedName, true
	}
	switch {
	case denied && s.options.Gated && isFile:
		return "", newErrorHandler(http.StatusForbidden, "GatedRepo", "Access to this model is restricted.")
	case denied && !s.options.Gated && credentials != "":
		return "", newErrorHandler(http.StatusUnauthorized, "", "Invalid credentials in Authorization header")
	case credentials == "" && (denied && !s.options.Gated || !isFile && !isAPI):
		return "", newErrorHandler(http.StatusUnauthorized, "", "Invalid username or password.")
	case isCached, isFile && s.options.ServesDirectly:
		if r.Method == http.MethodHead {
			return "", s.newFileHandler(name, s.BlobHash(name))
		}
		return name, s.newFileHandler(name, s.BlobHash(name))
	case isFile:
		return "", s.newRedirectHandler(name)
	case !isAPI:
		return "", newErrorHandler(http.StatusNotFound, "RepoNotFound", "Repository not found")
	case api == "revision/main" || api == "revision/refs%2Fpr%2F1" || api == "revision/"+Commit:
		return "", func(w http.ResponseWriter, _ *http.Request) {
			gated := "false"
			if s.options.Gated {
				gated = `"manual"`
			}
			fmt.Fprintf(w, `{"sha": %q, "lastModified": "2025-01-02T03:04:05.000Z", "gated": %s}`, Commit, gated)
		}
	case api == "tree/"+Commit && r.URL.Query().Get("recursive") == "true":
		return "", s.serveListing
	}
	return "", newErrorHandler(http.StatusNotFound, "RevisionNotFound", "Invalid rev id")
}

func (s *Server) routeStorage(r *http.Request) (string, http.HandlerFunc) {
	if r.Header.Get("Authorization") != "" {
		s.TokenLeakCount.Add(1)
	}
	signedRange := r.URL.Query().Get("range")
	if r.URL.Query().Get("Signature") != s.getCurrentSignature() || r.Method != http.MethodGet || signedRange != "" && signedRange != r.Header.Get("Range") {
		return "", newErrorHandler(http.StatusForbidden, "", "")
	}
	name := r.URL.Query().Get("file")
	return name, s.newFileHandler(name, "storage-"+s.BlobHash(name))
}

func (s *Server) getCurrentSignature() string {
	return fmt.Sprint("signed-", s.signatureGeneration.Load())
}

func newErrorHandler(status int, code, message string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("X-Error-Code", code)
		w.Header().Set("X-Error-Message", message)
		w.WriteHeader(status)
	}
}

func (s *Server) serveListing(w http.ResponseWriter, r *http.Request) {
	start, _ := strconv.Atoi(r.URL.Query().Get("cursor"))
	end := min(start+cmp.Or(s.options.PageSize, 1000), len(s.entries))
	if end < len(s.entries) {
		w.Header().Set("Link", fmt.Sprintf(`<%s%s?recursive=true&cursor=%d>; rel="next"`, s.URL, r.URL.Path, end))
	}
	_ = json.NewEncoder(w).Encode(s.entries[start:end])
}

func (s *Server) newRedirectHandler(name string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Repo-Commit", Commit)
		w.Header().Set("X-Linked-Etag", strconv.Quote(s.BlobHash(name)))
		if !isLFSFile(name) {
			location := url.URL{Path: resolveCachePrefix + name, RawQuery: "etag=" + s.BlobHash(name)}
			http.Redirect(w, r, location.String(), http.StatusTemporaryRedirect)
			return
		}
		s.RedirectCount.Add(1)
		query := url.Values{"file": {name}, "Signature": {s.getCurrentSignature()}, "range": {r.Header.Get("Range")}}
		http.Redirect(w, r, s.storage.URL+"/blob?"+query.Encode(), http.StatusFound)
	}
}

func (s *Server) newFileHandler(name, etag string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("ETag", strconv.Quote(etag))
		w.Header().Set("Content-Type", "application/octet-stream")
		http.ServeFileFS(w, r, os.DirFS(s.directory), name)
	}
}
