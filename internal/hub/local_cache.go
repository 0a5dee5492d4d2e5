package hub

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"qfs/internal/filenames"
	"qfs/source"
)

// localCache is one repository's directory in huggingface_hub's cache. Either
// field is nil if its directory is missing.
type localCache struct{ snapshot, blobs *source.Directory }

type localFile interface {
	source.File
	source.Local
	source.Prefetcher
}

func (n repoName) getCacheDirectory(cacheDirectory string) string {
	return filepath.Join(cacheDirectory, "models--"+strings.ReplaceAll(n.id, "/", "--"))
}

// openLocalCache ignores errors: files that are not cached are downloaded.
func openLocalCache(cacheDirectory string, name repoName, commit string) localCache {
	directory := name.getCacheDirectory(cacheDirectory)
	snapshot, _ := source.Open(filepath.Join(directory, "snapshots", commit))
	blobs, _ := source.Open(filepath.Join(directory, "blobs"))
	return localCache{snapshot: snapshot, blobs: blobs}
}

// openCachedFile tries the blob first, which another commit may have downloaded. A
// cache without symlinks has only snapshots.
func (c localCache) openCachedFile(file listedFile) localFile {
	if blob := openIfComplete(c.blobs, file.getBlobHash(), file.Size); blob != nil {
		return blob
	}
	return openIfComplete(c.snapshot, file.Path, file.Size)
}

func openIfComplete(directory *source.Directory, name string, size int64) localFile {
	if directory == nil {
		return nil
	}
	if info, err := directory.Stat(name); err != nil || info.IsDir() || info.Size() != size {
		return nil
	}
	opened, _ := directory.Open(name)
	file, _ := opened.(localFile)
	return file
}

func (c localCache) close() (err error) {
	for _, directory := range []*source.Directory{c.snapshot, c.blobs} {
		if directory != nil {
			err = errors.Join(err, directory.Close())
		}
	}
	return err
}

// openOffline opens the snapshot that the revision resolved to at the last download.
func openOffline(cacheDirectory string, name repoName) (*Repo, error) {
	directory, commit := name.getCacheDirectory(cacheDirectory), name.revision
	if !isCommitHash(commit) {
		ref, _ := os.ReadFile(filepath.Join(directory, "refs", name.revision))
		commit = strings.TrimSpace(string(ref))
	}
	newNotCachedError := func(missingItem string) error {
		return fmt.Errorf("HF_HUB_OFFLINE is set, and the cache in %s lacks %s; unset it, or first run `hf download %s --revision %s`",
			cacheDirectory, missingItem, name.id, name.revision)
	}
	if !isCommitHash(commit) {
		return nil, newNotCachedError("this revision")
	}
	snapshot, err := source.Open(filepath.Join(directory, "snapshots", commit))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, newNotCachedError("this revision")
	} else if err != nil {
		return nil, err
	}
	if missing := findMissingRequiredFile(snapshot, filepath.Join(directory, "trees", commit+".json")); missing != "" {
		return nil, errors.Join(newNotCachedError(missing), snapshot.Close())
	}
	return &Repo{FS: snapshot, Commit: commit, stopDownloads: func() {}, localCache: localCache{snapshot: snapshot}}, nil
}

// findMissingRequiredFile returns the name of a missing file without which a
// partial download would load as a different checkpoint, or "". Only some
// downloads store a listing at listingPath.
func findMissingRequiredFile(snapshot fs.FS, listingPath string) string {
	var listing struct {
		Files map[string]struct{} `json:"files"`
	}
	if listingJSON, err := os.ReadFile(listingPath); err == nil {
		_ = json.Unmarshal(listingJSON, &listing)
	}
	for _, name := range append([]string{filenames.Config, filenames.ModelOptConfig, filenames.Index, filenames.SingleShard}, filenames.QWeightConfigs...) {
		if _, listed := listing.Files[name]; listed {
			if _, err := fs.Stat(snapshot, name); err != nil {
				return name
			}
		}
	}
	return ""
}
