//go:build linux

package main

import (
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"qfs/tensorcodec"
)

const expertParallelRankCount = 8

var expertIndexPattern = regexp.MustCompile(`\.experts\.(\d+)\.`)

// listExpertParallelGroups measures how often eight ranks make qfs read a transposed stack.
func (b *bench) listExpertParallelGroups() []group {
	var g group
	for _, input := range []string{"transposed-stack", "large-experts"} {
		for _, flags := range [][]string{nil, {"--cache-size", "64MiB"}} {
			for _, method := range []string{"read", "mmap"} {
				for _, runAs := range []account{rootAccount, userAccount} {
					c := conversion{input: input, view: "fp8-block128", flags: flags}
					g.rows = append(g.rows, row{name: fmt.Sprintf("%s, %s, %s", c, method, runAs), job: b.newMountJob(c, runAs, b.newExpertParallelReader(method))})
				}
			}
		}
	}
	return []group{g}
}

func (b *bench) newExpertParallelReader(method string) readBenchmark {
	var startedCount atomic.Int64
	return readConcurrently(expertParallelRankCount, func(runAs account, directory string) (measurement, error) {
		rank := startedCount.Add(1) % expertParallelRankCount
		return timeCommand(runAs.setCredentials(b.newChildCommand("rank", method, directory, fmt.Sprint(rank))), 0)
	})
}

// readRankTensors reads, in name order, the experts of one rank and all other tensors.
func readRankTensors(method, directory, rank string) error {
	return forEachShard(directory, func(file *os.File, size int64) error {
		header, err := tensorcodec.ReadHeader(file, size)
		if err != nil {
			return err
		}
		slices.SortFunc(header.Tensors, func(a, b tensorcodec.Tensor) int { return strings.Compare(a.Name, b.Name) })
		for _, tensor := range header.Tensors {
			if match := expertIndexPattern.FindStringSubmatch(tensor.Name); match != nil {
				if expert, _ := strconv.Atoi(match[1]); strconv.Itoa(expert%expertParallelRankCount) != rank {
					continue
				}
			}
			if err := readRange(method, file, tensor.Offset, tensor.Offset+tensor.Size, io.Discard); err != nil {
				return err
			}
		}
		return nil
	})
}
