package tests

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
)

var updateGolden = flag.Bool("update", false, "add new entries to "+goldenPath+"; existing entries change only with a higher encoder version")

const (
	goldenPath    = "testdata/golden/views.txt"
	goldenHeader  = "# CHECKPOINT VIEW, then the hash of the shards and the hash of the other files.\n# Written by: go test ./tests -run GoldenHashes -update\nencoder %d\n"
	rejectedEntry = "rejected"
)

// goldenRecord is the content of the golden file.
type goldenRecord struct {
	encoderVersion int64
	// hashes maps "CHECKPOINT VIEW" to "SHARD_HASH OTHER_HASH" or to rejectedEntry.
	hashes map[string]string
}

func readGoldenRecord(t *testing.T) goldenRecord {
	t.Helper()
	record := goldenRecord{hashes: map[string]string{}}
	for line := range strings.Lines(string(readFile(t, goldenPath))) {
		switch fields := strings.Fields(line); {
		case strings.HasPrefix(line, "#"):
		case len(fields) > 2:
			record.hashes[fields[0]+" "+fields[1]] = strings.Join(fields[2:], " ")
		default:
			if _, err := fmt.Sscanf(line, "encoder %d", &record.encoderVersion); err != nil {
				t.Fatalf("%s: invalid line %q: %v", goldenPath, line, err)
			}
		}
	}
	return record
}

func (r goldenRecord) writeFile(t *testing.T) {
	t.Helper()
	content := fmt.Appendf(nil, goldenHeader, r.encoderVersion)
	for _, key := range slices.Sorted(maps.Keys(r.hashes)) {
		content = fmt.Appendln(content, key, r.hashes[key])
	}
	requireNoError(t, os.WriteFile(goldenPath, content, 0o644))
}

// compare returns one message per mismatch between r and actual. With update set,
// it accepts new entries, and any change that comes with a higher encoder version.
func (r goldenRecord) compare(actual goldenRecord, update bool) (mismatches []string) {
	if update && actual.encoderVersion > r.encoderVersion {
		return nil
	}
	if actual.encoderVersion != r.encoderVersion {
		return []string{fmt.Sprintf("the encoder version is %d, but %s records %d; after an increase, run with -update", actual.encoderVersion, goldenPath, r.encoderVersion)}
	}
	for key, expected := range r.hashes {
		if actual.hashes[key] != expected {
			mismatches = append(mismatches, fmt.Sprintf("%s: %s at encoder version %d; revert the change, or increment encoderVersion and run with -update",
				key, describeHashChange(expected, actual.hashes[key]), r.encoderVersion))
		}
	}
	for key := range actual.hashes {
		if r.hashes[key] == "" && !update {
			mismatches = append(mismatches, key+": no golden entry; run with -update")
		}
	}
	slices.Sort(mismatches)
	return mismatches
}

func describeHashChange(expected, actual string) string {
	expectedShards, expectedOther, _ := strings.Cut(expected, " ")
	actualShards, actualOther, _ := strings.Cut(actual, " ")
	switch {
	case actual == "":
		return "the checkpoint or view was removed"
	case actual == rejectedEntry:
		return "the export is now rejected"
	case expected == rejectedEntry:
		return "the export is no longer rejected"
	case actualOther == expectedOther:
		return "the shards changed"
	case actualShards == expectedShards:
		return "the non-shard files changed"
	default:
		return "the shards and the non-shard files changed"
	}
}

func TestGoldenEntriesChangeOnlyWithTheEncoderVersion(t *testing.T) {
	type hashes = map[string]string
	golden := goldenRecord{2, hashes{"m v": "a b"}}
	for _, testCase := range []struct {
		actual        goldenRecord
		message       string
		updateAllowed bool
	}{
		{goldenRecord{2, hashes{"m v": "x b"}}, "m v: the shards changed", false},
		{goldenRecord{2, hashes{"m v": "a x"}}, "m v: the non-shard files changed", false},
		{goldenRecord{2, hashes{"m v": rejectedEntry}}, "now rejected", false},
		{goldenRecord{2, nil}, "removed", false},
		{goldenRecord{1, hashes{"m v": "x x"}}, "encoder version is 1", false},
		{goldenRecord{3, hashes{"m v": "x x"}}, "encoder version is 3", true},
		{goldenRecord{2, hashes{"m v": "a b", "m new": "c d"}}, "m new: no golden entry", true},
	} {
		if mismatches := golden.compare(testCase.actual, false); len(mismatches) != 1 || !strings.Contains(mismatches[0], testCase.message) {
			t.Errorf("%v: got mismatches %q, expected %q", testCase.actual, mismatches, testCase.message)
		}
		if allowed := len(golden.compare(testCase.actual, true)) == 0; allowed != testCase.updateAllowed {
			t.Errorf("%v: update allowed = %t, expected %t", testCase.actual, allowed, testCase.updateAllowed)
		}
	}
}
