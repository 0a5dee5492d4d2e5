//go:build linux

package main

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"runtime"
	"strconv"

	"github.com/spf13/pflag"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"qfs/source"
	"qfs/tensorcodec"
	"qfs/views"
)

// runChild runs a subcommand that needs a separate process: to run as another user,
// to measure its own peak memory, or to separate a FUSE server from its clients.
func runChild(subcommand string, args []string) error {
	switch subcommand {
	case "read":
		return printReadPass(args[0], args[1])
	case "engine":
		return runEngine(args[0], args[1], args[2])
	case "tensor":
		suffixLength, err := strconv.ParseInt(args[3], 10, 64)
		return errors.Join(err, hashTensor(args[0], args[1], args[2], suffixLength))
	case "rank":
		return readRankTensors(args[0], args[1], args[2])
	case "api":
		return convertInMemory(args[0], args[1:])
	case "serve":
		size, err := strconv.Atoi(args[1])
		if err != nil {
			return err
		}
		return serveMemory(args[0], size)
	}
	return fmt.Errorf("unknown subcommand %q", subcommand)
}

// readRange copies bytes [offset, end) of file to writer in 1 MiB chunks. method is "read" or "mmap".
func readRange(method string, file *os.File, offset, end int64, writer io.Writer) error {
	buffer := make([]byte, 1<<20)
	readAt := file.ReadAt
	if method == "mmap" {
		mapping, err := mapFile(file, end)
		if err != nil {
			return err
		}
		defer func() { _ = unix.Munmap(mapping) }()
		readAt = func(chunk []byte, offset int64) (int, error) { return copy(chunk, mapping[offset:]), nil }
	}
	for ; offset < end; offset += int64(len(buffer)) {
		chunk := buffer[:min(int64(len(buffer)), end-offset)]
		if _, err := readAt(chunk, offset); err != nil {
			return err
		}
		if _, err := writer.Write(chunk); err != nil {
			return err
		}
	}
	return nil
}

// hashTensor prints the length and SHA-256 of the named tensor's last suffixLength bytes,
// or of the whole tensor if suffixLength is 0. Like a loader, it reads every header.
func hashTensor(method, directory, name string, suffixLength int64) error {
	return forEachShard(directory, func(file *os.File, size int64) error {
		header, err := tensorcodec.ReadHeader(file, size)
		if err != nil {
			return err
		}
		for _, tensor := range header.Tensors {
			if tensor.Name != name {
				continue
			}
			start, end := tensor.Offset, tensor.Offset+tensor.Size
			if suffixLength > 0 {
				start = end - suffixLength
			}
			digest := sha256.New()
			err = readRange(method, file, start, end, digest)
			fmt.Printf("%d %x\n", end-start, digest.Sum(nil))
		}
		return err
	})
}

// convertInMemory reads a view through the Go API on all cores and discards the output.
func convertInMemory(directory string, viewFlags []string) error {
	return useView(directory, viewFlags, func(view *views.View) error { return readInParallel(view) })
}

// loadRecipe returns the recipe that qfs derives from viewFlags.
func loadRecipe(viewFlags []string) (*views.Recipe, error) {
	var adjustments views.Adjustments
	flags := pflag.NewFlagSet("view", pflag.ContinueOnError)
	name := flags.String("view", "", "")
	flags.StringVar(&adjustments.Imatrix, "imatrix", "", "")
	flags.StringArrayVar(&adjustments.LoRA, "lora", nil, "")
	flags.StringVar(&adjustments.MaxSize, "max-size", "", "")
	if err := flags.Parse(viewFlags); err != nil {
		return nil, err
	}
	recipe, err := views.LoadRecipe(*name)
	if err != nil {
		return nil, err
	}
	return recipe, adjustments.Apply(recipe)
}

// useView opens the checkpoint in directory for the duration of use.
func useView(directory string, viewFlags []string, use func(*views.View) error) error {
	tree, err := source.Open(directory)
	if err != nil {
		return err
	}
	defer tree.Close()
	checkpoint, err := views.Open(tree, views.Options{CacheSize: 64 << 20})
	if err != nil {
		return err
	}
	defer checkpoint.Close()
	recipe, err := loadRecipe(viewFlags)
	if err != nil {
		return err
	}
	view, err := checkpoint.View(recipe)
	if err != nil {
		return err
	}
	return use(view)
}

func readInParallel(view fs.FS) error {
	const chunkSize = 16 << 20
	coreCount := runtime.GOMAXPROCS(0)
	buffers := make(chan []byte, coreCount)
	for range coreCount {
		buffers <- make([]byte, chunkSize)
	}
	names := globShards(view)
	if len(names) == 0 {
		return errors.New("the view has no shards")
	}
	group, ctx := errgroup.WithContext(context.Background())
	for _, name := range names {
		file, err := source.OpenFile(view, name)
		if err != nil {
			return err
		}
		defer file.Close()
		info, err := file.Stat()
		if err != nil {
			return err
		}
		for offset := int64(0); offset < info.Size() && ctx.Err() == nil; offset += chunkSize {
			buffer := <-buffers
			group.Go(func() error {
				_, err := file.ReadAt(buffer[:min(chunkSize, info.Size()-offset)], offset)
				buffers <- buffer
				return err
			})
		}
	}
	return group.Wait()
}
