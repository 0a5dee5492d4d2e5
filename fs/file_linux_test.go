package fs

import (
	"log/slog"
	"testing"
	"testing/fstest"

	gofuse "github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
)

func TestDisabledDebugLoggingAddsNoAllocationsToRead(t *testing.T) {
	const fileSize = 64 * kib
	server := &Server{
		tree:    fstest.MapFS{"shard": {Data: make([]byte, fileSize)}},
		options: Options{DebugLogger: slog.New(slog.DiscardHandler)},
	}
	file := &fileNode{node: node{server: server, path: "shard", size: fileSize}}
	ctx, buffer := t.Context(), make([]byte, 4*kib)
	handle, _, errno := file.Open(ctx, 0)
	if errno != 0 {
		t.Fatal(errno)
	}
	var result fuse.ReadResult
	expected := testing.AllocsPerRun(100, func() { result = fuse.ReadResultData(buffer) })
	actual := testing.AllocsPerRun(100, func() { result, errno = handle.(gofuse.FileReader).Read(ctx, buffer, 8*kib) })
	if errno != 0 || result.Size() != len(buffer) {
		t.Fatalf("Read returned %v, %v", result, errno)
	}
	if actual > expected {
		t.Errorf("Read allocates %v times, expected only the %v for its result", actual, expected)
	}
}
