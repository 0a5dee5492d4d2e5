package hub

import (
	"context"
	"errors"
	"io/fs"
	"os"

	"qfs/internal/filenames"
	"qfs/source"
)

// CheckPublic returns nil if the repository's weights can be downloaded
// anonymously. It reads one byte of a shard without credentials or the local
// cache.
func CheckPublic(ctx context.Context, spec string) error {
	anonymousSettings, err := loadSettings()
	if err != nil {
		return err
	}
	if anonymousSettings.offline {
		return errors.New("HF_HUB_OFFLINE is set, so qfs cannot query the Hub")
	}
	anonymousSettings.token, anonymousSettings.endpoint.User, anonymousSettings.cacheDirectory = "", nil, os.DevNull
	repo, err := anonymousSettings.open(ctx, spec)
	if err != nil {
		return err
	}
	defer repo.Close()
	// A gated repository serves its listing and README to anonymous clients, so read a shard.
	return fs.WalkDir(repo, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || !filenames.IsSafetensors(name) {
			return err
		}
		shard, err := source.OpenFile(repo, name)
		if err != nil {
			return err
		}
		defer shard.Close()
		if _, err := shard.ReadAt(make([]byte, 1), 0); err != nil {
			return err
		}
		return fs.SkipAll
	})
}
