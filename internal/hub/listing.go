package hub

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"time"

	"qfs/source"
)

// maxJSONBytes limits the size of a JSON response; a listing page is under 1 MiB.
const maxJSONBytes = 32 << 20

type commit struct {
	Hash         string    `json:"sha"`
	LastModified time.Time `json:"lastModified"`
	// Gated is false, "auto" or "manual".
	Gated any `json:"gated"`
	files []listedFile
}

type listedFile struct {
	Type    string `json:"type"`
	Path    string `json:"path"`
	Size    int64  `json:"size"`
	GitHash string `json:"oid"`
	XetHash string `json:"xetHash"`
	LFS     struct {
		SHA256 string `json:"oid"`
	} `json:"lfs"`
}

// getBlobHash returns the content hash that identifies the file on the Hub and in the
// local cache. It is empty if the listing omits the hash.
func (f listedFile) getBlobHash() string {
	if hash := cmp.Or(f.LFS.SHA256, f.GitHash); isHex(hash) {
		return hash
	}
	return ""
}

// listCommit resolves the revision to a commit and lists that commit, because a
// branch can be updated between two page requests.
func (c *client) listCommit(ctx context.Context) (commit, error) {
	var resolved commit
	apiURL := c.endpoint.String() + "/api/models/" + c.repo.id
	if _, err := c.getJSON(ctx, "revision", apiURL+"/revision/"+url.PathEscape(c.repo.revision), &resolved); err != nil {
		return resolved, err
	}
	if !isCommitHash(resolved.Hash) || isCommitHash(c.repo.revision) && resolved.Hash != c.repo.revision {
		return resolved, fmt.Errorf("%s returned no valid commit hash for revision %q; check HF_ENDPOINT", c.endpoint.Host, c.repo.revision)
	}
	if resolved.LastModified.IsZero() {
		resolved.LastModified = time.Unix(0, 0)
	}
	entryCount, visited := 0, map[string]bool{}
	for nextURL := apiURL + "/tree/" + resolved.Hash + "?recursive=true&expand=false"; nextURL != ""; {
		if visited[nextURL] {
			return resolved, fmt.Errorf("the file listing from %s has a pagination loop; check HF_ENDPOINT", c.endpoint.Host)
		}
		visited[nextURL] = true
		var page []listedFile
		var err error
		if nextURL, err = c.getJSON(ctx, "tree", nextURL, &page); err != nil {
			return resolved, err
		}
		if entryCount += max(1, len(page)); entryCount > source.MaxEntries {
			return resolved, fmt.Errorf("the repository contains more than %d files; download the checkpoint's files and specify their directory", source.MaxEntries)
		}
		if err := resolved.addFiles(page); err != nil {
			return resolved, err
		}
	}
	return resolved, nil
}

func (c *commit) addFiles(page []listedFile) error {
	for _, file := range page {
		if file.Type != "file" {
			continue
		}
		if !fs.ValidPath(file.Path) || file.Path == "." || file.Size < 0 || file.Size > 1<<50 {
			return fmt.Errorf("the listing has an invalid entry, %q of %d bytes; check HF_ENDPOINT", file.Path, file.Size)
		}
		c.files = append(c.files, file)
	}
	return nil
}

var nextLinkPattern = regexp.MustCompile(`<([^>]*)>[^<]*;\s*rel="?next\b`)

// getJSON decodes the response into result and returns the URL of the next page, if any.
func (c *client) getJSON(ctx context.Context, apiName, requestURL string, result any) (nextURL string, err error) {
	var body []byte
	err = c.sendWithRetry(ctx, http.MethodGet, requestURL, nil, slog.String("api", apiName), func(response *http.Response) (err error) {
		if body, err = io.ReadAll(io.LimitReader(response.Body, maxJSONBytes)); err != nil {
			return err
		}
		if !json.Valid(body) {
			return errors.New("the response is not valid JSON")
		}
		if link := nextLinkPattern.FindStringSubmatch(strings.Join(response.Header.Values("Link"), ",")); link != nil {
			target, err := response.Request.URL.Parse(link[1])
			if err != nil {
				return errors.New("the Link header's next page is not a valid URL")
			}
			nextURL = target.String()
		}
		return nil
	})
	if err == nil && json.Unmarshal(body, result) != nil {
		err = fmt.Errorf("%s returned JSON that does not match the Hugging Face Hub API; check HF_ENDPOINT", c.endpoint.Host)
	}
	return nextURL, err
}
