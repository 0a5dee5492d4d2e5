package source

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
)

// Version hashes a file completely if it has at most maxSampleCount*sampleSize bytes.
const (
	maxSampleCount = 256
	sampleSize     = 4096
)

// Version hashes the size, mtime, inode and evenly spaced content samples. The
// inode detects a replacement that preserved the mtime, and the samples detect an
// in-place overwrite that did. The ctime is excluded because a hard link changes
// it, and the device number because it differs between machines.
func (f *localFile) Version() string {
	stat := &f.detector.initialStat
	hash := sha256.New()
	_, _ = fmt.Fprintln(hash, stat.Size, stat.Mtim.Nano())
	_ = f.withRawDescriptor(func(fd int) error {
		if hasStableInodes(fd) {
			_, _ = fmt.Fprintln(hash, stat.Ino)
		}
		for _, offset := range getSampleOffsets(stat.Size) {
			_ = adviseWillNeed(fd, offset, sampleSize)
		}
		return nil
	})
	buffer := make([]byte, min(sampleSize, stat.Size))
	for _, offset := range getSampleOffsets(stat.Size) {
		if _, err := f.ReadAt(buffer, offset); err != nil {
			// A random version ensures that an unreadable file matches no other version.
			return "unreadable-" + rand.Text()
		}
		hash.Write(buffer)
	}
	return fmt.Sprintf("%x", hash.Sum(nil)[:16])
}

// getSampleOffsets returns evenly spaced offsets, from the start of the file to its end.
func getSampleOffsets(size int64) []int64 {
	count := min(maxSampleCount, (size+sampleSize-1)/sampleSize)
	offsets := make([]int64, count)
	for i := int64(1); i < count; i++ {
		offsets[i] = (size - sampleSize) * i / (count - 1)
	}
	return offsets
}
