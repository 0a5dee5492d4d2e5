//go:build linux

package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/moby/sys/mountinfo"
)

// serveMemory serves one in-memory file of size bytes with the fastest known FUSE
// options. It is the baseline for qfs's mount, so it shares no code with it.
func serveMemory(mountpoint string, size int) error {
	signalContext, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	file := &fs.MemRegularFile{Data: buildShard(size), Attr: fuse.Attr{Mode: 0o444}}
	directory := &fs.Inode{}
	server, err := fs.Mount(mountpoint, directory, &fs.Options{
		MountOptions: fuse.MountOptions{MaxWrite: 1 << 20, MaxBackground: 64, DisableSplice: true, Options: []string{"ro"}},
		OnAdd: func(ctx context.Context) {
			directory.AddChild("memory.safetensors", directory.NewPersistentInode(ctx, file, fs.StableAttr{}), false)
		},
	})
	if err != nil {
		return err
	}
	if err = raiseReadAhead(mountpoint); err == nil {
		fmt.Println("ready")
		<-signalContext.Done()
	}
	return errors.Join(err, server.Unmount())
}

// buildShard returns size bytes of tensors after a header. Their sizes are those of the
// input "bf16": an eighth of the bytes are in two embeddings, and the rest in experts.
func buildShard(size int) []byte {
	var entries []string
	for offset := 0; offset < size; {
		length := min(4<<20, size-offset)
		if len(entries) < 2 {
			length = size / 16
		}
		entries = append(entries, fmt.Sprintf(`"%d":{"dtype":"U8","shape":[%d],"data_offsets":[%d,%d]}`, len(entries), length, offset, offset+length))
		offset += length
	}
	header := "{" + strings.Join(entries, ",") + "}"
	shard := bytes.Repeat([]byte{1}, 8+len(header)+size)
	binary.LittleEndian.PutUint64(shard, uint64(len(header)))
	copy(shard[8:], header)
	return shard
}

func raiseReadAhead(mountpoint string) error {
	mounts, err := mountinfo.GetMounts(mountinfo.SingleEntryFilter(mountpoint))
	if err != nil || len(mounts) == 0 {
		return errors.Join(err, fmt.Errorf("%s is not in the mount table", mountpoint))
	}
	return os.WriteFile(fmt.Sprintf("/sys/class/bdi/%d:%d/read_ahead_kb", mounts[0].Major, mounts[0].Minor), []byte("4096"), 0)
}
