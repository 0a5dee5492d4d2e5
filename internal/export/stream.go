package export

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"runtime"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"qfs/internal/progress"
	"qfs/source"
)

const (
	// maxBufferBytes limits the total size of in-flight chunks for any core count.
	// Together with the view's cache and scratch buffers, an export stays under 256
	// MiB.
	maxBufferBytes = 64 << 20
	// A tile that crosses a chunk boundary needs an extra copy, so a chunk spans several tiles.
	minChunkSize, maxChunkSize = 2 << 20, 8 << 20
	// extraIOWorkers keep all cores busy while some workers block on disk or network I/O.
	extraIOWorkers = 6
	// prefetchBytes is the prefetch distance ahead of the workers.
	prefetchBytes = 32 << 20
)

// sink consumes one file, in chunks that arrive concurrently and in any order.
type sink interface {
	// consumeChunk may use the full capacity of data, which is page-aligned, until it returns.
	consumeChunk(data []byte, offset int64) error
	// finishFile is called after the last chunk, if no error occurred.
	finishFile() error
}

// transfer is the state of streaming one file to its sink.
type transfer struct {
	*file
	reader        source.File
	sink          sink
	pendingChunks atomic.Int64 // Chunks not yet consumed.
}

type chunk struct {
	*transfer
	offset, length int64
}

// chooseChunkSize returns the worker count and chunk size for streaming totalBytes.
func chooseChunkSize(coreCount int, totalBytes int64) (workerCount int, chunkSize int64) {
	workerCount = min(coreCount+extraIOWorkers, maxBufferBytes/minChunkSize)
	bytesPerWorker := min(maxBufferBytes, totalBytes) / int64(workerCount)
	return workerCount, min(max(bytesPerWorker>>20<<20, minChunkSize), maxChunkSize)
}

// streamFiles reads files in order and passes each to its sink. Workers share one
// chunk queue, so the load is balanced for any distribution of file sizes.
func streamFiles(ctx context.Context, view fs.FS, files []*file, stage string, reporter progress.Reporter,
	newSink func(*file, source.File) sink,
) error {
	if len(files) == 0 {
		return nil
	}
	totalBytes := countFiles(files).Bytes
	workerCount, chunkSize := chooseChunkSize(runtime.GOMAXPROCS(0), totalBytes)
	// Buffers from mmap are aligned for O_DIRECT, and do not raise the garbage
	// collector's heap target.
	memory, err := unix.Mmap(-1, 0, workerCount*int(chunkSize), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return fmt.Errorf("allocating buffers: %w", err)
	}
	defer func() { _ = unix.Munmap(memory) }()
	if totalBytes > maxBufferBytes { // Zeroing huge pages is worthwhile only if buffers are reused.
		preferHugePages(memory)
	}
	if reporter != nil {
		reporter.Begin(stage, totalBytes)
	}

	var transfers []*transfer
	defer func() {
		for _, t := range transfers {
			if t.pendingChunks.Load() > 0 {
				_ = t.reader.Close()
			}
		}
	}()
	group, ctx := errgroup.WithContext(ctx)
	queue := make(chan chunk, prefetchBytes/chunkSize)
	group.Go(func() error {
		defer close(queue)
		for _, f := range files {
			reader, err := source.OpenFile(view, f.name)
			if err != nil {
				return err
			}
			t := &transfer{file: f, reader: reader, sink: newSink(f, reader)}
			transfers = append(transfers, t)
			if err := t.enqueueChunks(ctx, queue, chunkSize); err != nil {
				return err
			}
		}
		return nil
	})
	for worker := range int64(workerCount) {
		buffer := memory[worker*chunkSize:][:chunkSize:chunkSize]
		group.Go(func() error {
			for next := range queue {
				if err := ctx.Err(); err != nil {
					return err
				}
				if err := next.copyToSink(buffer[:next.length]); err != nil {
					return err
				}
				if reporter != nil {
					reporter.Advance(next.length)
				}
			}
			return nil
		})
	}
	return group.Wait()
}

func (t *transfer) enqueueChunks(ctx context.Context, queue chan<- chunk, chunkSize int64) error {
	count := max(1, (t.size+chunkSize-1)/chunkSize) // An empty file must reach its sink too.
	t.pendingChunks.Store(count)
	for index := range count {
		offset := index * chunkSize
		next := chunk{t, offset, min(chunkSize, t.size-offset)}
		source.Prefetch(t.reader, next.offset, next.length)
		select {
		case queue <- next:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

func (c chunk) copyToSink(buffer []byte) error {
	if count, err := c.reader.ReadAt(buffer, c.offset); err != nil && !errors.Is(err, io.EOF) {
		return err
	} else if count < len(buffer) {
		return fmt.Errorf("%s: %w", c.name, io.ErrUnexpectedEOF)
	}
	if err := c.sink.consumeChunk(buffer, c.offset); err != nil {
		return err
	}
	if c.pendingChunks.Add(-1) > 0 {
		return nil
	}
	defer c.reader.Close()
	return c.sink.finishFile()
}
