package export

import (
	"math/rand/v2"
	"path/filepath"
	"testing"

	"golang.org/x/sync/errgroup"
)

func TestPartsAreBalancedByBytes(t *testing.T) {
	files, err := listFiles(newView(100, 100, 900, 300, 400, 500, 400))
	requireNoError(t, err)
	assignmentCounts := map[*file]int{}
	for index := range 3 {
		part := Part{index, 3}
		assigned := part.assignFiles(files)
		partFiles := filterFiles(files, func(f *file) bool { return assigned[f] })
		if bytes := countFiles(partFiles).Bytes; bytes != 900 {
			t.Errorf("part %d has %d bytes, expected 900", index, bytes)
		}
		for _, f := range partFiles {
			assignmentCounts[f]++
		}
	}
	if len(assignmentCounts) != 7 {
		t.Errorf("the parts cover %d shards, expected 7", len(assignmentCounts))
	}
}

func TestPartSyntax(t *testing.T) {
	var part Part
	for _, text := range []string{"", "1", "4/4", "-1/4", "0/0", "a/b", "1/2/3", "1/99999999999999999999"} {
		if part.Set(text) == nil {
			t.Errorf("%q was accepted", text)
		}
	}
	if err := part.Set("3/4"); err != nil || part.String() != "3/4" {
		t.Errorf("Set(3/4) = %v, %v; expected 3/4", part, err)
	}
}

func TestPartsAreOrderIndependentAndIdempotent(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for shardCount := 1; shardCount <= 5; shardCount++ {
		const partCount = 4
		view, directory := newView([]int{10, 20, 30, 40, 50}[:shardCount]...), t.TempDir()
		remainingParts := min(partCount, shardCount)
		for _, index := range random.Perm(partCount) {
			if index < shardCount {
				remainingParts--
			}
			for range 2 {
				result := mustRun(t, view, directory, Options{Part: Part{index, partCount}})
				if complete := remainingParts == 0; fileExists(directory, "config.json") != complete || (result.MissingShards == 0) != complete {
					t.Fatalf("%d shards, %d parts remaining: %+v", shardCount, remainingParts, result)
				}
			}
		}
		requireExported(t, view, directory)
	}
}

func TestPartsDoNotRereadJournaledShards(t *testing.T) {
	view, directory := newView(10, 20, 30), t.TempDir()
	for index := range 3 {
		mustRun(t, view, directory, Options{Part: Part{index, 3}})
	}
	if bytesRead := view.shardBytes.Load(); bytesRead != 60 {
		t.Errorf("read %d bytes, expected each of 60 once", bytesRead)
	}
}

func TestConcurrentParts(t *testing.T) {
	for round := range 12 {
		view, directory := newView([]int{10, 20, 30, 40}[:1+round%4]...), filepath.Join(t.TempDir(), "out")
		var group errgroup.Group
		for index := range 6 {
			group.Go(func() error {
				_, err := Run(t.Context(), view, directory, Options{Part: Part{index % 3, 3}})
				return err
			})
		}
		requireNoError(t, group.Wait())
		requireExported(t, view, directory)
	}
}

func TestPartsOfDifferentViewsNeverComplete(t *testing.T) {
	first, second, directory := newView(20, 10), newView(20, 10), t.TempDir()
	second.fingerprint, second.files[formatShardName(0)] = "second", generateRandomBytes(9, 20)
	// The first view's part runs to completion while the second view's part is in progress.
	second.beforeRead = func(name string, _ int64) (err error) {
		if name == formatShardName(1) {
			_, err = Run(t.Context(), first, directory, Options{Part: Part{0, 2}})
		}
		return err
	}
	if _, err := Run(t.Context(), second, directory, Options{Part: Part{1, 2}}); err == nil || fileExists(directory, "config.json") {
		t.Errorf("mixed shards were accepted (error: %v)", err)
	}
}
