package export

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"strings"

	"qfs/internal/filenames"
)

// file is a file of the view.
type file struct {
	name string
	size int64
	mode fs.FileMode
	// publishEarly is true if the file may be published before the export is complete.
	publishEarly bool
}

func (f *file) isShard() bool { return filenames.IsShard(f.name) }

// getPublishOrder is higher for files that loaders use to detect a complete checkpoint.
func (f *file) getPublishOrder() int {
	switch {
	case f.name == filenames.Config:
		return 4
	case f.name == filenames.MistralParams:
		return 3
	case strings.HasSuffix(f.name, filenames.IndexSuffix):
		return 2
	case f.isShard():
		return 1
	default:
		return 0
	}
}

// listFiles returns the view's files in the order in which they are published.
func listFiles(view fs.FS) ([]*file, error) {
	var files []*file
	err := fs.WalkDir(view, ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && name == StateDirectory {
			return fmt.Errorf("the source contains %s, so it is an unfinished export; run that export again first", name)
		}
		if err != nil || entry.IsDir() {
			return err
		}
		info, err := entry.Info()
		if err == nil {
			files = append(files, &file{name: name, size: info.Size()})
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	if len(files) == 0 {
		return nil, errors.New("the view contains no files")
	}
	slices.SortStableFunc(files, func(a, b *file) int { return a.getPublishOrder() - b.getPublishOrder() })
	// A single shard is loadable by itself, so it is published together with the config.
	if shards := filterFiles(files, (*file).isShard); len(shards) > 1 {
		for _, shard := range shards {
			shard.publishEarly = true
		}
	}
	return files, nil
}

// Part identifies one of Count partitions of an export. It implements pflag.Value.
type Part struct{ Index, Count int }

// Set parses "I/N".
func (p *Part) Set(text string) error {
	indexText, countText, _ := strings.Cut(text, "/")
	index, indexErr := strconv.Atoi(indexText)
	count, countErr := strconv.Atoi(countText)
	if indexErr != nil || countErr != nil || index < 0 || index >= count {
		return errors.New("expected I/N with I from 0 to N-1, such as 0/4")
	}
	*p = Part{index, count}
	return nil
}

// String returns "I/N", or "" for the zero value.
func (p *Part) String() string {
	if p.Count == 0 {
		return ""
	}
	return fmt.Sprintf("%d/%d", p.Index, p.Count)
}

// Type returns the placeholder for the flag's value in help text.
func (*Part) Type() string { return "I/N" }

// assignFiles returns the files that this part writes. Each shard, in descending
// size order, is assigned to the part with the fewest bytes. The last part to
// finish writes the other files.
func (p *Part) assignFiles(files []*file) map[*file]bool {
	assigned := map[*file]bool{}
	if p.Count <= 1 {
		for _, f := range files {
			assigned[f] = true
		}
		return assigned
	}
	shards := filterFiles(files, (*file).isShard)
	slices.SortStableFunc(shards, func(a, b *file) int { return cmp.Compare(b.size, a.size) })
	bytesPerPart := make([]int64, min(p.Count, len(shards)))
	for _, shard := range shards {
		smallestPart := slices.Index(bytesPerPart, slices.Min(bytesPerPart))
		bytesPerPart[smallestPart] += shard.size
		assigned[shard] = smallestPart == p.Index
	}
	return assigned
}
