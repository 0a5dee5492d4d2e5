package hub

import (
	"errors"
	"io/fs"
	"net/url"
	"regexp"
	"strings"
)

// Scheme is the URL prefix of a Hub repository.
const Scheme = "hf://"

type repoName struct {
	id       string // "org/repo", or "repo" for the oldest models
	revision string
}

var repoIDPattern = regexp.MustCompile(`^(\w[\w.-]{0,95}/)?\w[\w.-]{0,95}$`)

func parseSpec(spec string) (repoName, error) {
	id, revision, hasRevision := strings.Cut(strings.TrimSuffix(strings.TrimPrefix(spec, Scheme), "/"), "@")
	if strings.Count(id, "/") == 2 {
		id = strings.TrimPrefix(id, "models/")
	}
	if !hasRevision {
		revision = "main"
	}
	revision, err := url.PathUnescape(revision)
	// Both parts become paths in the local cache, where "--" encodes "/".
	if err != nil || !repoIDPattern.MatchString(id) || strings.Contains(id, "--") || !fs.ValidPath(revision) || revision == "." {
		return repoName{}, errors.New("invalid model repository name; use hf://org/repo or hf://org/repo@revision")
	}
	return repoName{id: id, revision: revision}, nil
}

func isCommitHash(text string) bool { return len(text) == 40 && isHex(text) }

func isHex(text string) bool { return text != "" && strings.Trim(text, "0123456789abcdef") == "" }
