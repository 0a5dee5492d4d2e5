package views

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"time"

	"qfs/internal/checkpoint"
	"qfs/source"
	"qfs/views/internal/layout"
)

// An mtime is a hash of what determines a file's bytes, because tools such as rsync
// skip a file with the same size and mtime. The range of 2^modTimeBits seconds is
// fixed, so that it depends on no clock. It ends in January 2024.
const modTimeBits = 30

var earliestModTime = time.Date(1990, time.January, 1, 0, 0, 0, 0, time.UTC)

func hashToModTime(identity []byte) time.Time {
	digest := sha256.Sum256(identity)
	return earliestModTime.Add(time.Duration(binary.BigEndian.Uint64(digest[:])>>(64-modTimeBits)) * time.Second)
}

// identifyFile returns a line that changes with a source file's content. It avoids
// [source.Versioned] if it can, which reads weights and differs between copies.
func identifyFile(file *checkpoint.File) []byte {
	version := file.ModTime.UTC().String()
	if addressed, ok := file.Source.(source.ContentAddressed); ok {
		version = addressed.ContentHash()
	} else if versioned, ok := file.Source.(source.Versioned); ok && file.ModTime.Before(earliestModTime) {
		// Reproducible builds, such as those of Nix, give every file the same early mtime.
		version = versioned.Version()
	}
	return fmt.Appendf(nil, "%q %d %q\n", file.Name, file.Size, version)
}

// identifyInputs identifies the source files from which generated files are derived.
func identifyInputs(c *checkpoint.Checkpoint) (identity []byte) {
	for _, file := range c.Files() {
		identity = append(identity, identifyFile(file)...)
	}
	return identity
}

// computeModTime returns the mtime of a view's generated files.
func (s *Source) computeModTime(l *layout.Layout) time.Time {
	return hashToModTime(fmt.Appendf(nil, "%x\n%s", l.GetDigest(), s.getInputIdentity()))
}

// getFileModTime returns the mtime of a file of the view. An unmodified source file has
// the same mtime in every view.
func (v *View) getFileModTime(file *layout.File) time.Time {
	if file.SourceFile == nil {
		return v.getModTime()
	}
	identity := identifyFile(file.SourceFile)
	if file.Origin == nil {
		identity = append(identity, v.layout.GetDigest()...)
	}
	return hashToModTime(identity)
}
