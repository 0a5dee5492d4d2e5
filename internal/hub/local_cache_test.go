package hub

import (
	"os"
	"path/filepath"
	"testing"

	"qfs/internal/hub/hubtest"
	"qfs/source"
)

const snapshotPrefix = "snapshots/" + hubtest.Commit + "/"

func (f *fixture) populateCache(files map[string][]byte) string {
	directory := filepath.Join(f.home, "hub", "models--test--model")
	writeFiles(f.t, directory, files)
	return directory
}

func TestCachedFilesAreNotDownloaded(t *testing.T) {
	weights, config := generateRandomBytes(1, 1000), []byte("{}")
	f := serveFiles(t, map[string][]byte{shard: weights, "config.json": config, "truncated.txt": []byte("whole")}, hubtest.Options{})
	remoteVersion := f.openFile(shard).(source.Versioned).Version()
	// The blob is cached without a snapshot symlink, as after a commit that changes
	// only the README.
	f.populateCache(map[string][]byte{"blobs/" + f.BlobHash(shard): weights, snapshotPrefix + "config.json": config, snapshotPrefix + "truncated.txt": []byte("who")})
	f.assertContent(shard, weights)
	f.assertContent("config.json", config)
	f.assertContent("truncated.txt", []byte("whole"))
	if n := f.FileBytes.Load(); n != int64(len("whole")) {
		t.Errorf("downloaded %d bytes, expected only truncated.txt", n)
	}
	cached := f.openFile(shard)
	if _, isLocal := cached.(source.Local); !isLocal || cached.(source.Versioned).Version() != remoteVersion || remoteVersion != f.BlobHash(shard) {
		t.Errorf("the cached file is not Local, or its version is not the blob's hash, %s", remoteVersion)
	}
}

func TestOfflineUsesOnlyTheCache(t *testing.T) {
	f := serveFiles(t, map[string][]byte{shard: {1}}, hubtest.Options{})
	t.Setenv("HF_HUB_OFFLINE", "1")
	_, err := f.openRepo(hubtest.Spec)
	assertErrorContains(t, err, "HF_HUB_OFFLINE", "hf download test/model")

	directory := f.populateCache(map[string][]byte{"refs/main": []byte(hubtest.Commit), "blobs/abc": {2}, snapshotPrefix + "README.md": nil})
	requireNoError(t, os.Symlink("../../blobs/abc", filepath.Join(directory, snapshotPrefix, shard)))
	f.assertContent(shard, []byte{2})

	f.populateCache(map[string][]byte{"trees/" + hubtest.Commit + ".json": []byte(`{"files": {"config.json": {"size": 2}}}`)})
	_, err = f.openRepo(hubtest.Spec + "@" + hubtest.Commit)
	assertErrorContains(t, err, "lacks config.json")
	if n := f.RequestCount.Load(); n != 0 {
		t.Errorf("%d requests, expected 0", n)
	}
}
