package app

import (
	"context"
	"fmt"
	iofs "io/fs"

	"qfs/fs"
	"qfs/internal/access"
	"qfs/internal/hub"
	"qfs/source"
)

// AccessRestriction describes why a shared mount is not world-readable.
type AccessRestriction struct {
	// Path is the outermost source path that denies access to some user.
	Path string
	// Permissions are the resulting permissions of the mount.
	Permissions fs.Permissions
}

// enableSharing derives the mount's permissions from those of the source and of
// its reference checkpoints and adapters.
func (m *Mount) enableSharing(ctx context.Context) error {
	localTrees, adapterTrees := map[string]iofs.FS{}, m.listAdapterFiles()
	for _, location := range append([]string{m.location}, m.references...) {
		if isRemote(location) {
			if err := hub.CheckPublic(ctx, location); err != nil {
				return fmt.Errorf("--allow-other shares only public repositories; download this one and mount its directory. "+
					"Anonymous access failed: %w", err)
			}
			continue
		}
		if location == m.location {
			localTrees[location] = m.listUsedFiles()
			continue
		}
		if adapterTrees[location] != nil {
			continue
		}
		tree, err := source.Open(location)
		if err != nil {
			return err
		}
		defer tree.Close()
		if localTrees[location], err = listReferenceFiles(tree); err != nil {
			return err
		}
	}
	for location, tree := range adapterTrees {
		if location == m.location {
			location += "/." // An adapter can be in the source's own directory.
		}
		localTrees[location] = tree
	}
	policy, err := access.New(localTrees)
	if err != nil {
		return fmt.Errorf("--allow-other: cannot determine the permissions of the source: %w", err)
	}
	if path := policy.RestrictedPath(); path != "" {
		m.AccessRestriction = &AccessRestriction{path, policy.Permissions()}
	}
	m.fsOptions.Share = policy.Permissions
	return nil
}
