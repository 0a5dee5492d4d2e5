//go:build linux

package tests

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/signal"
	"strconv"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

const readerProcessName = "qfs-test-reader"

// readersByMode contains functions that compare a mounted file with the expected
// bytes. Each uses a different I/O path in the kernel.
var readersByMode = map[string]func(file *os.File, expected []byte, random *rand.Rand) error{
	"read":         readSequentially,
	"direct":       readSequentially,
	"pread":        readRandomRanges,
	"mmap-shared":  newMmapReader(unix.MAP_SHARED, unix.PROT_READ, compareFromStart),
	"mmap-private": newMmapReader(unix.MAP_PRIVATE, unix.PROT_READ|unix.PROT_WRITE, compareFromStart),
	"mmap-rank":    newMmapReader(unix.MAP_SHARED, unix.PROT_READ, compareFromRandomOffset),
	"mmap-loop":    compareUntilSIGTERM,
}

// init runs the reader if startReader executed the test binary.
func init() {
	if os.Args[0] != readerProcessName {
		return
	}
	if err := runReader(os.Args[1], os.Args[2], os.Args[3], os.Args[4]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	syscall.Exit(0) // os.Exit would sleep for a second under the race detector
}

// startReader starts a process that compares the files at path and expectedPath.
func (a account) startReader(t *testing.T, readMode, path, expectedPath string, seed int) *process {
	t.Helper()
	command := a.newCommand("/proc/self/exe", readMode, path, expectedPath, strconv.Itoa(seed))
	command.Args[0] = readerProcessName
	return startProcess(t, command)
}

func runReader(readMode, path, expectedPath, seedText string) error {
	flags := os.O_RDONLY
	if readMode == "direct" {
		flags |= unix.O_DIRECT
	}
	file, fileErr := os.OpenFile(path, flags, 0)
	expectedFile, expectedErr := os.Open(expectedPath)
	seed, seedErr := strconv.ParseUint(seedText, 10, 64)
	if err := errors.Join(fileErr, expectedErr, seedErr); err != nil {
		return err
	}
	expected, err := mmapFile(expectedFile, unix.MAP_SHARED, unix.PROT_READ)
	if err != nil {
		return err
	}
	return readersByMode[readMode](file, expected, rand.New(rand.NewPCG(seed, 0)))
}

func mmapFile(file *os.File, flags, protection int) ([]byte, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	return unix.Mmap(int(file.Fd()), 0, int(info.Size()), protection, flags)
}

// compareBytes returns an error unless actual equals the bytes of expected at offset.
func compareBytes(actual, expected []byte, offset int) error {
	if offset+len(actual) > len(expected) || !bytes.Equal(actual, expected[offset:offset+len(actual)]) {
		return fmt.Errorf("content mismatch in %d bytes at offset %d", len(actual), offset)
	}
	return nil
}

func readSequentially(file *os.File, expected []byte, _ *rand.Rand) error {
	// Allocate with mmap, because O_DIRECT can require an aligned buffer.
	buffer, err := unix.Mmap(-1, 0, 3<<20, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	offset := 0
	for err == nil {
		var n int
		if n, err = file.Read(buffer); err == nil {
			err = compareBytes(buffer[:n], expected, offset)
		}
		offset += n
	}
	if errors.Is(err, io.EOF) && offset == len(expected) {
		return nil
	}
	return fmt.Errorf("after %d of %d bytes: %w", offset, len(expected), err)
}

func readRandomRanges(file *os.File, expected []byte, random *rand.Rand) error {
	for range 100 {
		offset := random.IntN(len(expected))
		actual := make([]byte, min(1+random.IntN(1<<random.IntN(21)), len(expected)-offset))
		if _, err := file.ReadAt(actual, int64(offset)); err != nil {
			return err
		}
		if err := compareBytes(actual, expected, offset); err != nil {
			return err
		}
	}
	return nil
}

func newMmapReader(flags, protection int, compareMapping func(actual, expected []byte, random *rand.Rand) error) func(*os.File, []byte, *rand.Rand) error {
	return func(file *os.File, expected []byte, random *rand.Rand) error {
		actual, err := mmapFile(file, flags, protection)
		if err != nil || len(actual) != len(expected) {
			return errors.Join(err, fmt.Errorf("mapped %d of %d bytes", len(actual), len(expected)))
		}
		if protection&unix.PROT_WRITE != 0 {
			actual[0] = expected[0] // triggers copy-on-write
		}
		return compareMapping(actual, expected, random)
	}
}

func compareFromStart(actual, expected []byte, _ *rand.Rand) error {
	return compareBytes(actual, expected, 0)
}

func compareFromRandomOffset(actual, expected []byte, random *rand.Rand) error {
	offset := random.IntN(len(actual))
	return errors.Join(compareBytes(actual[offset:], expected, offset), compareBytes(actual[:offset], expected, 0))
}

// compareUntilSIGTERM repeatedly compares a random range and evicts it from the
// page cache. It prints a line after the first iteration.
func compareUntilSIGTERM(file *os.File, expected []byte, random *rand.Rand) error {
	actual, err := mmapFile(file, unix.MAP_SHARED, unix.PROT_READ)
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, unix.SIGTERM)
	for iteration := 0; err == nil && len(signals) == 0; iteration++ {
		offset := random.IntN(len(actual))
		length := min(1+random.IntN(1<<(12+random.IntN(12))), len(actual)-offset)
		err = errors.Join(
			compareBytes(actual[offset:offset+length], expected, offset),
			unix.Madvise(actual, unix.MADV_DONTNEED),
			unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED),
		)
		if iteration == 0 {
			fmt.Println("reading")
		}
	}
	return err
}
