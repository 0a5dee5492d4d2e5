//go:build linux

package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"qfs/views"
)

// A readBenchmark times a child process that reads the checkpoint in directory.
type readBenchmark func(runAs account, directory string) (measurement, error)

// newShardReader reads every shard. newShardLoader lists the methods.
func (b *bench) newShardReader(method string) readBenchmark {
	return func(runAs account, directory string) (measurement, error) {
		var pass measurement
		sample, err := decodeOutput(runAs.setCredentials(b.newChildCommand("read", method, directory)), &pass)
		sample.Seconds, sample.Bytes, sample.Note = pass.Seconds, pass.Bytes, pass.Note
		return sample, err
	}
}

// newLoaderReader reads every weight in Python. loader is "safe_open" or "transformers".
func (b *bench) newLoaderReader(loader string) readBenchmark {
	return func(_ account, directory string) (measurement, error) {
		sample, err := runSelfTimedCommand(exec.Command(b.pythonPath, pythonScript, "load_with_"+loader, directory))
		if err == nil {
			sample.Bytes, err = sumShardSizes(directory)
		}
		return sample, err
	}
}

func measureSecondRead(read readBenchmark) readBenchmark {
	return func(runAs account, directory string) (measurement, error) {
		if _, err := read(runAs, directory); err != nil {
			return measurement{}, err
		}
		return read(runAs, directory)
	}
}

func readConcurrently(rankCount int, read readBenchmark) readBenchmark {
	return func(runAs account, directory string) (measurement, error) {
		samples := make([]measurement, rankCount)
		start := time.Now()
		var group errgroup.Group
		for rank := range rankCount {
			group.Go(func() (err error) {
				samples[rank], err = read(runAs, directory)
				return err
			})
		}
		err := group.Wait()
		return measurement{Seconds: time.Since(start).Seconds(), Bytes: samples[0].Bytes}, err
	}
}

// newPartitionedReader reads every shard with readerCount concurrent readers of disjoint ranges.
func newPartitionedReader(readerCount int64) readBenchmark {
	return func(_ account, directory string) (sample measurement, err error) {
		start := time.Now()
		err = forEachShard(directory, func(file *os.File, size int64) error {
			var group errgroup.Group
			for index := range readerCount {
				group.Go(func() error {
					return readRange("read", file, size*index/readerCount, size*(index+1)/readerCount, io.Discard)
				})
			}
			sample.Bytes += size
			return group.Wait()
		})
		sample.Seconds = time.Since(start).Seconds()
		return sample, err
	}
}

func (b *bench) createMountpoint(runAs account) (string, error) {
	if os.Geteuid() != 0 {
		return "", errors.New("mount benchmarks require root, to set read_ahead_kb and to switch user")
	}
	mountpoint := b.getWorkPath("mount-" + string(runAs))
	err := os.MkdirAll(mountpoint, 0o755)
	if err == nil && runAs == userAccount {
		err = os.Chown(mountpoint, nobodyID, nobodyID)
	}
	return mountpoint, err
}

// newMountJob reads c's view through a new mount, and records the bytes read and converted in Note.
func (b *bench) newMountJob(c conversion, runAs account, read readBenchmark) job {
	return func() (measurement, error) {
		mountpoint, err := b.createMountpoint(runAs)
		if err != nil {
			return measurement{}, err
		}
		source, flags, err := b.prepareConversion(c)
		if err != nil {
			return measurement{}, err
		}
		size, err := sumShardSizes(source)
		if err != nil {
			return measurement{}, err
		}
		server := runAs.setCredentials(withEnv(c.serverEnv, b.newQFSCommand(append([]string{"mount", source, mountpoint}, flags...)...)))
		return runWithServer(server, func() (measurement, error) {
			sample, err := read(runAs, filepath.Join(mountpoint, c.view))
			if err != nil {
				return measurement{}, err
			}
			text, err := captureOutput(runAs.setCredentials(exec.Command("cat", filepath.Join(mountpoint, ".qfs", "stats.json"))))
			if err != nil {
				return measurement{}, err
			}
			var stats views.Stats
			err = json.Unmarshal([]byte(text), &stats)
			sample.Note += fmt.Sprintf("read %.2fx the source; converted %s for %s read",
				float64(stats.SourceBytesRead)/float64(size), formatMebibytes(stats.BytesConverted), formatMebibytes(sample.Bytes))
			return sample, err
		})
	}
}

// newTransportJob is the mount baseline: it reads from a FUSE server that only returns bytes from memory.
func (b *bench) newTransportJob(read readBenchmark) job {
	return func() (measurement, error) {
		mountpoint, err := b.createMountpoint(rootAccount)
		if err != nil {
			return measurement{}, err
		}
		size := 2 << 30
		if b.useSmallInputs {
			size = 64 << 20
		}
		return runWithServer(rootAccount.setCredentials(b.newChildCommand("serve", mountpoint, strconv.Itoa(size))), func() (measurement, error) {
			if err := b.syncAndPrefaultMemory(); err != nil {
				return measurement{}, err
			}
			return read(rootAccount, mountpoint)
		})
	}
}

// newExportReadJob reads an export of c: from disk if c.coldCache is set, otherwise from the page cache.
func (b *bench) newExportReadJob(c conversion, read readBenchmark) job {
	return func() (measurement, error) {
		if _, err := b.newExportJob(c)(); err != nil {
			return measurement{}, err
		}
		prepareCache := warmPageCache
		if c.coldCache {
			prepareCache = evictPageCache
		}
		if err := errors.Join(prepareCache(b.getWorkPath("out")), b.syncAndPrefaultMemory()); err != nil {
			return measurement{}, err
		}
		return read(rootAccount, b.getWorkPath("out"))
	}
}

// newMountAndListJob times mounting all default views and running `ls -l` on one.
func (b *bench) newMountAndListJob(input string) job {
	return b.newMountStartJob(input, nil, func(mountpoint string) error {
		_, err := captureOutput(exec.Command("ls", "-l", filepath.Join(mountpoint, "bf16")))
		return err
	})
}

// newMountStartJob times mounting input with flags and calling access.
func (b *bench) newMountStartJob(input string, flags []string, access func(mountpoint string) error) job {
	return func() (measurement, error) {
		mountpoint, err := b.createMountpoint(rootAccount)
		if err != nil {
			return measurement{}, err
		}
		source, _, err := b.prepareConversion(conversion{input: input})
		if err != nil {
			return measurement{}, err
		}
		server, start := b.newQFSCommand(append([]string{"mount", source, mountpoint}, flags...)...), time.Now()
		return runWithServer(rootAccount.setCredentials(server), func() (measurement, error) {
			err := access(mountpoint)
			return measurement{Seconds: time.Since(start).Seconds()}, err
		})
	}
}

// newTensorReader reads the last suffixLength bytes of the named tensor, or all of it
// if suffixLength is 0, and stores their SHA-256 in digest.
func (b *bench) newTensorReader(method, name string, suffixLength int, digest *string) readBenchmark {
	return func(runAs account, directory string) (measurement, error) {
		cmd := runAs.setCredentials(b.newChildCommand("tensor", method, directory, name, strconv.Itoa(suffixLength)))
		var stdout strings.Builder
		cmd.Stdout = &stdout
		sample, err := timeCommand(cmd, 0)
		if err == nil {
			_, err = fmt.Sscan(stdout.String(), &sample.Bytes, digest)
		}
		time.Sleep(200 * time.Millisecond) // Read-ahead that is still in flight must be counted.
		return sample, err
	}
}

// verifyHugeTensorTail checks that the last rows of a tensor with over 2^32 elements
// convert to the same bytes as a tensor that contains only those rows.
func (b *bench) verifyHugeTensorTail() (measurement, error) {
	var sample measurement
	var digests [2]string
	for i, input := range []string{"huge-tensor-tail", "huge-tensor"} {
		var err error
		read := b.newTensorReader("mmap", hugeTensorName, tailRowCount*hugeColumnCount, &digests[i])
		if sample, err = b.newMountJob(conversion{input: input, view: "fp8-block128"}, rootAccount, read)(); err != nil {
			return measurement{}, err
		}
	}
	if digests[0] != digests[1] {
		return measurement{}, fmt.Errorf("the tail of the huge tensor has SHA-256 %s, expected %s", digests[1], digests[0])
	}
	sample.Note = "bytes verified; " + sample.Note
	return sample, nil
}
