//go:build linux

package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"qfs/tensorcodec"
)

// tensorBufferBytes is enough for the embeddings of the inputs with 1.1 billion weights.
const tensorBufferBytes = 128 << 20

// A shardLoader reads all of one shard.
type shardLoader func(file *os.File, size int64) error

// newShardLoader returns the loader for method:
//   - "read" and "mmap-chunks" copy 1 MiB at a time;
//   - "mmap" copies whole tensors, as engines do;
//   - "mmap-backward" copies each tensor from its end, as glibc's memcpy does when
//     source and destination have similar page offsets.
func newShardLoader(method string) shardLoader {
	switch method {
	case "mmap":
		return newTensorLoader(func(dst, src []byte) { copy(dst, src) })
	case "mmap-backward":
		return newTensorLoader(copyBackward)
	case "mmap-chunks":
		method = "mmap"
	}
	return func(file *os.File, size int64) error { return readRange(method, file, 0, size, io.Discard) }
}

func copyBackward(dst, src []byte) {
	const stepBytes = 4096
	for end := len(src); end > 0; end -= stepBytes {
		start := max(end-stepBytes, 0)
		copy(dst[start:end], src[start:end])
	}
}

func newTensorLoader(copyTensor func(dst, src []byte)) shardLoader {
	debug.SetGCPercent(-1)                                // A collection would spin on a core while it waits for a copy.
	buffer := slices.Repeat([]byte{1}, tensorBufferBytes) // The write faults it in before the timed pass.
	return func(file *os.File, size int64) error {
		header, err := tensorcodec.ReadHeader(file, size)
		if err != nil {
			return err
		}
		mapping, err := mapFile(file, size)
		if err != nil {
			return err
		}
		for _, tensor := range header.Tensors {
			buffer = slices.Grow(buffer[:0], int(tensor.Size))[:tensor.Size]
			copyTensor(buffer, mapping[tensor.Offset:tensor.Offset+tensor.Size])
		}
		return unix.Munmap(mapping)
	}
}

// mapFile maps length bytes with the flags that loaders use.
func mapFile(file *os.File, length int64) ([]byte, error) {
	return unix.Mmap(int(file.Fd()), 0, int(length), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_NORESERVE)
}

func timeReadPass(load shardLoader, directory string) (pass measurement, err error) {
	startTicks, startErr := readCPUTicks()
	start := time.Now()
	err = forEachShard(directory, func(file *os.File, size int64) error {
		pass.Bytes += size
		return load(file, size)
	})
	pass.Seconds = time.Since(start).Seconds()
	endTicks, endErr := readCPUTicks()
	pass.Note = fmt.Sprintf("cores %d%% idle; ", 100*(endTicks.idle-startTicks.idle)/max(endTicks.total-startTicks.total, 1))
	return pass, errors.Join(err, startErr, endErr)
}

type cpuTicks struct{ idle, total int64 }

// readCPUTicks returns the time of all cores since boot. A core that waits for a FUSE reply counts as iowait.
func readCPUTicks() (cpuTicks, error) {
	text, err := os.ReadFile("/proc/stat")
	if err != nil {
		return cpuTicks{}, err
	}
	var user, nice, system, idle, ioWait, irq, softIRQ int64
	_, err = fmt.Sscan(string(text), new(string), &user, &nice, &system, &idle, &ioWait, &irq, &softIRQ)
	return cpuTicks{idle + ioWait, user + nice + system + idle + ioWait + irq + softIRQ}, err
}

func printReadPass(method, directory string) error {
	pass, err := timeReadPass(newShardLoader(method), directory)
	if err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(pass)
}
