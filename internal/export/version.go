package export

import (
	"fmt"
	"io"
	"io/fs"
	"os"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"qfs/internal/filenames"
)

const (
	// firstEncoderVersion wrote journal fingerprints without a version prefix.
	firstEncoderVersion = 1
	maxProvenanceBytes  = 16 << 20
)

// readEncoderVersion returns the encoder version in tree's provenance file, or 0.
func readEncoderVersion(tree fs.FS) int64 {
	// Opening a FIFO would block.
	if info, err := fs.Stat(tree, filenames.Provenance); err != nil || !info.Mode().IsRegular() {
		return 0
	}
	opened, err := tree.Open(filenames.Provenance)
	if err != nil {
		return 0
	}
	defer opened.Close()
	text, _ := io.ReadAll(io.LimitReader(opened, maxProvenanceBytes))
	return gjson.GetBytes(text, "encoder").Int()
}

// prefixFingerprint adds the encoder version, since an unfinished export has no provenance file.
func prefixFingerprint(encoderVersion int64, fingerprint string) string {
	return fmt.Sprintf("%d:%s", encoderVersion, fingerprint)
}

func parseEncoderVersion(fingerprint string) int64 {
	prefix, _, hasPrefix := strings.Cut(fingerprint, ":")
	if !hasPrefix {
		return firstEncoderVersion
	}
	version, _ := strconv.ParseInt(prefix, 10, 64)
	return version
}

// findOtherEncoderVersion returns the highest version, other than this run's, that
// wrote into the output directory, or 0.
func (e *exporter) findOtherEncoderVersion() (other int64) {
	versions := []int64{readEncoderVersion(os.DirFS(e.directory))}
	for record := range readJournals(e.directory) {
		versions = append(versions, parseEncoderVersion(record.Fingerprint))
	}
	for _, version := range versions {
		if version != e.encoderVersion {
			other = max(other, version)
		}
	}
	return other
}

// explainConflict returns the error for an output directory that another encoder
// version wrote, and otherwise defaultErr. conflict names a file that does not match.
func (e *exporter) explainConflict(conflict string, defaultErr error) error {
	other := e.findOtherEncoderVersion()
	if other == 0 {
		return defaultErr
	}
	action := "to finish it, use the qfs that started it"
	if _, err := os.Stat(getStatePath(e.directory, "")); err != nil {
		action = "it remains usable as it is"
	}
	return fmt.Errorf("%s was written by qfs with encoder version %d, and differs from the view of this qfs, encoder version %d (%s); "+
		"%s; to export with this version, delete the directory or choose a new one", e.directory, other, e.encoderVersion, conflict, action)
}
