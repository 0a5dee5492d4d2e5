// Package hub reads a Hugging Face Hub repository as a file tree.
//
// [Open] pins the revision to one commit and lists it. Files in the local Hugging
// Face cache are read from there. Other files are read with HTTP range requests
// into a bounded memory cache, and nothing is stored on disk.
package hub

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"time"

	"qfs/internal/filenames"
	"qfs/internal/logging"
	"qfs/source"
)

// MaxMemoryBytes is the approximate maximum of downloaded bytes that a Repo keeps in memory.
const MaxMemoryBytes = pageCacheBytes + (maxUnreadPages+readAheadPages)*pageSize

// Repo is one commit of a repository. Its files are [source.Versioned] and
// [source.Prefetcher], and opening one sends no request.
type Repo struct {
	fs.FS
	// Commit is the full hash that the revision resolved to in [Open].
	Commit string

	id            string
	stopDownloads func()
	localCache    localCache
}

// Open opens "hf://org/repo[@revision]" with the settings of huggingface_hub's
// environment variables. Canceling ctx or calling Close aborts pending reads.
func Open(ctx context.Context, spec string) (*Repo, error) {
	settings, err := loadSettings()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", spec, err)
	}
	return settings.open(ctx, spec)
}

func (s settings) open(ctx context.Context, spec string) (*Repo, error) {
	var repo *Repo
	name, err := parseSpec(spec)
	switch {
	case err != nil:
	case s.offline:
		repo, err = openOffline(s.cacheDirectory, name)
	default:
		repo, err = s.openOnline(ctx, name)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", spec, err)
	}
	repo.id = name.id
	logging.FromContext(ctx).Debug("hub repository opened", "repository", name.id, "commit", repo.Commit, "offline", s.offline)
	return repo, nil
}

func (s settings) openOnline(ctx context.Context, name repoName) (*Repo, error) {
	client := newClient(s, name)
	commit, err := client.listCommit(ctx)
	if err == nil {
		err = checkHasSafetensors(commit.files)
	}
	if err != nil {
		client.close()
		return nil, err
	}
	readContext, cancel := context.WithCancel(ctx)
	repoPager := newPager(readContext)
	repo := &Repo{
		Commit:        commit.Hash,
		localCache:    openLocalCache(s.cacheDirectory, name, commit.Hash),
		stopDownloads: func() { cancel(); repoPager.waitForRequests(); client.close() },
	}
	entries := make([]source.Entry, len(commit.files))
	downloads := make([]*download, len(commit.files))
	for i, listed := range commit.files {
		downloads[i] = newDownload(client, commit.Hash, listed)
		entries[i] = repo.newEntry(downloads[i], repoPager, commit.LastModified)
	}
	repo.FS = source.NewTree(entries)
	if _, gated := commit.Gated.(string); gated {
		if err := repo.checkAccess(ctx, downloads); err != nil {
			return nil, errors.Join(err, repo.Close())
		}
	}
	return repo, nil
}

// checkAccess reads one byte of one shard, because listing a gated repository
// needs no authorization. This reports one error instead of one per file.
func (r *Repo) checkAccess(ctx context.Context, files []*download) error {
	for _, file := range files {
		if !filenames.IsSafetensors(file.Path) {
			continue
		}
		if cached := r.localCache.openCachedFile(file.listedFile); cached != nil {
			return cached.Close()
		}
		return file.fetchRange(ctx, 0, min(1, file.Size), func(body io.Reader) (int, error) {
			return io.ReadFull(body, make([]byte, 1))
		})
	}
	return nil
}

func (r *Repo) newEntry(file *download, repoPager *pager, modTime time.Time) source.Entry {
	info := source.NewFileInfo(file.Path, file.Size, modTime)
	// The blob hash is identical for cached and downloaded files.
	version := blobVersion(file.getBlobHash())
	if version == "" {
		version = blobVersion(r.Commit)
	}
	return source.Entry{Path: file.Path, Size: file.Size, ModTime: modTime, Open: func() (source.File, error) {
		if local := r.localCache.openCachedFile(file.listedFile); local != nil {
			return cachedFile{Reader: source.NewFile(info, local), Local: local, Prefetcher: local, blobVersion: version, file: local}, nil
		}
		content := pagedFile{pager: repoPager, file: file}
		return remoteFile{Reader: source.NewFile(info, content), Prefetcher: content, blobVersion: version}, nil
	}}
}

// Revision implements [source.Published].
func (r *Repo) Revision() (repository, commit string) { return r.id, r.Commit }

// Close cancels in-flight downloads, which fails the reads that are waiting for them.
func (r *Repo) Close() error {
	r.stopDownloads()
	return r.localCache.close()
}

type blobVersion string

func (v blobVersion) Version() string     { return string(v) }
func (v blobVersion) ContentHash() string { return string(v) }

type remoteFile struct {
	*source.Reader
	source.Prefetcher
	blobVersion
}

type cachedFile struct {
	*source.Reader
	source.Local
	source.Prefetcher
	blobVersion
	file source.File
}

func (f cachedFile) Close() error { return f.file.Close() }

func checkHasSafetensors(files []listedFile) error {
	names := make([]string, len(files))
	for i, file := range files {
		names[i] = file.Path
	}
	if slices.ContainsFunc(names, filenames.IsSafetensors) {
		return nil
	}
	hint := filenames.DescribeUnsupportedWeights(names...)
	if hint == "" {
		return errors.New("the repository has no safetensors files; check its name and revision")
	}
	// The Hub's conversion bot opens pull requests for PyTorch weights, but not for GGUF.
	if !slices.ContainsFunc(names, filenames.IsGGUF) {
		hint += ", or use a revision that has safetensors (often @refs/pr/N)"
	}
	return fmt.Errorf("the repository has no safetensors files: %s", hint)
}
