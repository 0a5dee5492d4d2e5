package views

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"slices"
	"sync"
	"time"

	"qfs/quant"
	"qfs/source"
	"qfs/views/internal/compat"
	"qfs/views/internal/layout"
	"qfs/views/internal/plan"
)

// View is a complete checkpoint, synthesized from a source as it is read. Its
// files implement [source.File], [source.Prefetcher] and [source.Alias].
type View struct {
	fs.FS
	source *Source
	plan   viewPlan
	layout *layout.Layout
	size   int64
	// maxSize is 0 unless qfs chose the schemes to fit it.
	maxSize int64
	// getModTime and getEntries are lazy, because they hash every tensor's header.
	getModTime func() time.Time
	getEntries func() []source.Entry
}

// viewPlan is a recipe applied to a source, for any file format.
type viewPlan interface {
	Recipe() *Recipe
	Notes() []string
	// CountEligibleWeights returns the weights of all projections, and those that are quantized.
	CountEligibleWeights() (eligibleCount, quantizedCount int64)
	// listTreatments returns the distinct treatments, and the index of each module's.
	listTreatments() (treatments []Treatment, treatmentIndexes []int)
	getImportance() *plan.Importance
	CountGroups() int
	ListGroupWeights(groupIndex int) []plan.Weight
	ListUpgradeSchemes(encoder quant.Encoder) []string
	describeLoaders(statuses []compat.Status) (accepting, rejecting []string)
}

// lazyTree builds its tree on the first Open.
type lazyTree struct{ getTree func() fs.FS }

func (t lazyTree) Open(name string) (fs.File, error) { return t.getTree().Open(name) }

func (v *View) listEntries() (entries []source.Entry) {
	for _, file := range v.layout.Files {
		modTime := v.getFileModTime(&file)
		entries = append(entries, source.Entry{Path: file.Name, Size: file.Size, ModTime: modTime, Open: func() (source.File, error) {
			return &viewFile{source.NewFile(source.NewFileInfo(file.Name, file.Size, modTime), lazyContent{&file}), &file}, nil
		}})
	}
	return entries
}

func newView(s *Source, p viewPlan, files *layout.Layout) *View {
	v := &View{source: s, plan: p, layout: files}
	for _, file := range files.Files {
		v.size += file.Size
	}
	v.getModTime = sync.OnceValue(func() time.Time { return s.computeModTime(files) })
	v.getEntries = sync.OnceValue(v.listEntries)
	v.FS = lazyTree{sync.OnceValue(func() fs.FS { return source.NewTree(v.getEntries()) })}
	s.logger.Debug("view planned", "view", v.Name(), "bytes", v.size, "shards", files.ShardCount, "rewritten_shards", files.RewrittenShardCount)
	return v
}

// Name returns the name of the view's recipe.
func (v *View) Name() string { return v.plan.Recipe().Name }

// Size returns the total size of the view's files in bytes.
func (v *View) Size() int64 { return v.size }

// Notes returns what a user should know before loading the view.
func (v *View) Notes() []string {
	return slices.Concat(v.source.merge.notes, v.plan.Notes(), v.layout.Notes, v.noteUnusedSize())
}

// Fingerprint changes with the recipe, its resolved decisions, the encoder version
// and any file of the source.
func (v *View) Fingerprint() (string, error) {
	digest := sha256.New()
	digest.Write(v.layout.GetDigest())
	for _, file := range v.layout.SourceFiles {
		version := file.ModTime.UTC().String()
		if versioned, ok := file.Source.(source.Versioned); ok {
			version = versioned.Version()
		}
		fmt.Fprintf(digest, "%q %d %q\n", file.Name, file.Size, version)
	}
	return fmt.Sprintf("%x", digest.Sum(nil)), nil
}

// lazyContent builds a file's content on its first non-empty read.
type lazyContent struct{ file *layout.File }

func (c lazyContent) ReadAt(dst []byte, offset int64) (int, error) {
	if len(dst) == 0 {
		return 0, nil
	}
	return c.file.GetContent().ReadAt(dst, offset)
}

// viewFile is an open file of a view.
type viewFile struct {
	*source.Reader
	file *layout.File
}

var (
	_ source.Prefetcher     = (*viewFile)(nil)
	_ source.ConsumedMarker = (*viewFile)(nil)
	_ source.Alias          = (*viewFile)(nil)
)

func (f *viewFile) Prefetch(offset, length int64) {
	source.Prefetch(f.file.GetContent(), offset, length)
}

func (f *viewFile) MarkConsumed(offset, length int64) {
	source.MarkConsumed(f.file.GetContent(), offset, length)
}

func (f *viewFile) Origin() source.File { return f.file.Origin }
