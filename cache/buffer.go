package cache

import (
	"math/bits"
	"sync"
)

// Sizes round up to one of eight steps between powers of two, so that buffers
// of similar size are interchangeable with at most 12.5% overhead.
const (
	stepBits    = 3
	minCapacity = 64
)

var pools [64 << stepBits]sync.Pool

// Buffer is reusable memory. Its initial content is undefined.
type Buffer struct{ Bytes []byte }

func computeSizeClass(size int) (class, capacity int) {
	lastIndex := max(size, minCapacity) - 1
	shift := bits.Len(uint(lastIndex)) - 1 - stepBits
	stepCount := lastIndex>>shift + 1
	return shift<<stepBits + stepCount, stepCount << shift
}

// NewBuffer returns a buffer of size bytes, from the pool if one is available.
func NewBuffer(size int) *Buffer {
	class, capacity := computeSizeClass(size)
	if buffer, ok := pools[class].Get().(*Buffer); ok {
		buffer.Bytes = buffer.Bytes[:size]
		return buffer
	}
	return &Buffer{Bytes: make([]byte, size, capacity)}
}

// Release returns the buffer to the pool. Bytes must not be used afterwards.
func (b *Buffer) Release() {
	class, _ := computeSizeClass(cap(b.Bytes))
	pools[class].Put(b)
}
