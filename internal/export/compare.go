package export

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sort"
	"strings"
	"sync"
	"syscall"

	"qfs/cache"
	"qfs/gguf"
	"qfs/internal/filenames"
	"qfs/internal/progress"
	"qfs/source"
	"qfs/tensorcodec"
)

// Difference is one mismatch between a directory and the view.
type Difference struct {
	File string
	// Tensor is empty if the mismatch is outside tensor data.
	Tensor  string
	Problem string
}

// String formats the difference as one line of output.
func (d Difference) String() string {
	if d.Tensor == "" {
		return d.File + ": " + d.Problem
	}
	return d.File + ": " + d.Tensor + ": " + d.Problem
}

// Check compares every byte of directory with the view, and writes nothing. If
// part is set, it compares only that part's shards; part 0 also compares the
// non-shard files. reporter may be nil.
func Check(ctx context.Context, view fs.FS, directory string, part Part, reporter progress.Reporter) ([]Difference, error) {
	files, err := listFiles(view)
	if err != nil {
		return nil, err
	}
	if _, err := os.Stat(directory); err != nil {
		return nil, err
	}
	unexpectedPaths, err := findUnexpectedPaths(directory, files)
	if err != nil {
		return nil, err
	}
	assigned := part.assignFiles(files)
	differences, err := compareFiles(ctx, view, directory, filterFiles(files, func(f *file) bool { return assigned[f] || part.Index == 0 && !f.isShard() }), reporter, false)
	for _, name := range unexpectedPaths {
		differences = append(differences, Difference{File: name, Problem: "not in the view"})
	}
	if _, err := os.Lstat(filepath.Join(directory, StateDirectory)); err == nil && part.Count <= 1 {
		differences = append(differences, Difference{File: StateDirectory, Problem: "the export is unfinished; run it again"})
	}
	slices.SortStableFunc(differences, func(a, b Difference) int { return strings.Compare(a.File, b.File) })
	return differences, err
}

var errDiffers = errors.New("a file differs")

// compareFiles returns the differences between directory and the view for files.
// If stopAtFirst is set, it returns as soon as it has found one.
func compareFiles(ctx context.Context, view fs.FS, directory string, files []*file, reporter progress.Reporter, stopAtFirst bool) ([]Difference, error) {
	var differences []Difference
	var filesToRead []*file
	for _, f := range files {
		path := filepath.Join(directory, f.name)
		found, err := compareMetadata(view, f, path)
		if err != nil {
			return nil, err
		}
		if differences = append(differences, found...); stopAtFirst && len(found) > 0 {
			return differences, nil
		}
		linked := false
		if err := withOrigin(view, f, func(_ string, fd int) error { linked = isSameFile(fd, path); return nil }); err != nil {
			return nil, err
		}
		if len(found) == 0 && !linked {
			filesToRead = append(filesToRead, f)
		}
	}

	var sinks []*compareSink
	err := streamFiles(ctx, view, filesToRead, "comparing", reporter, func(f *file, reader source.File) sink {
		c := &compareSink{file: f, path: filepath.Join(directory, f.name), stopAtFirst: stopAtFirst, differences: map[Difference]bool{}}
		c.header = sync.OnceValue(func() *tensorcodec.Header { return locateTensors(view, f, reader) })
		sinks = append(sinks, c)
		return c
	})
	if err != nil && !errors.Is(err, errDiffers) {
		return nil, err
	}
	for _, c := range sinks {
		differences = append(differences, slices.SortedFunc(maps.Keys(c.differences), compareByTensor)...)
	}
	return differences, nil
}

func compareByTensor(a, b Difference) int { return cmp.Compare(a.Tensor, b.Tensor) }

// ggufView is a view that knows the byte ranges of the tensors in its GGUF files.
type ggufView interface {
	GGUFTensors() []gguf.Location
}

// locateTensors returns the byte ranges of the header and tensors of f, or nil if it has none.
func locateTensors(view fs.FS, f *file, reader io.ReaderAt) *tensorcodec.Header {
	var tensors []tensorcodec.Tensor
	if v, ok := view.(ggufView); ok {
		for _, t := range v.GGUFTensors() {
			if t.File == f.name {
				tensors = append(tensors, tensorcodec.Tensor{Name: t.Name, Offset: t.Offset, Size: gguf.AlignSize(t.Size)})
			}
		}
	}
	if len(tensors) == 0 {
		return readShardHeader(f.name, reader, f.size)
	}
	slices.SortFunc(tensors, func(a, b tensorcodec.Tensor) int { return cmp.Compare(a.Offset, b.Offset) })
	return &tensorcodec.Header{Size: tensors[0].Offset, Tensors: tensors}
}

// readShardHeader returns nil unless name is a valid safetensors file.
func readShardHeader(name string, reader io.ReaderAt, size int64) *tensorcodec.Header {
	if !filenames.IsSafetensors(name) {
		return nil
	}
	header, _ := tensorcodec.ReadHeader(reader, size)
	return header
}

// compareMetadata compares existence, file type, size and header, without reading tensor data.
func compareMetadata(view fs.FS, f *file, path string) ([]Difference, error) {
	newFileDifference := func(problem string) []Difference { return []Difference{{File: f.name, Problem: problem}} }
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR):
		return newFileDifference("missing"), nil
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular():
		return newFileDifference("not a regular file"), nil
	case info.Size() == f.size:
		return nil, nil
	}
	differences := newFileDifference(fmt.Sprintf("%d bytes, where the view has %d", info.Size(), f.size))
	expected, err := source.OpenFile(view, f.name)
	if err != nil {
		return nil, err
	}
	defer expected.Close()
	actual, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer actual.Close()
	return append(differences, compareHeaders(f.name, readShardHeader(f.name, actual, info.Size()), readShardHeader(f.name, expected, f.size))...), nil
}

func compareHeaders(name string, actual, expected *tensorcodec.Header) []Difference {
	if actual == nil || expected == nil {
		return nil
	}
	formatTensorType := func(tensor tensorcodec.Tensor) string { return fmt.Sprint(tensor.DType, tensor.Shape) }
	unmatchedTensors := map[string]string{}
	for _, tensor := range actual.Tensors {
		unmatchedTensors[tensor.Name] = formatTensorType(tensor)
	}
	var differences []Difference
	for _, tensor := range expected.Tensors {
		if found, ok := unmatchedTensors[tensor.Name]; !ok {
			differences = append(differences, Difference{name, tensor.Name, "missing"})
		} else if found != formatTensorType(tensor) {
			differences = append(differences, Difference{name, tensor.Name, found + ", where the view has " + formatTensorType(tensor)})
		}
		delete(unmatchedTensors, tensor.Name)
	}
	for tensor := range unmatchedTensors {
		differences = append(differences, Difference{name, tensor, "not in the view"})
	}
	slices.SortFunc(differences, compareByTensor)
	return differences
}

// compareSink compares a file whose size matches the view's.
type compareSink struct {
	*file
	path        string
	stopAtFirst bool
	header      func() *tensorcodec.Header

	mutex       sync.Mutex
	differences map[Difference]bool
}

// compareBufferSize is small enough for the buffer to stay in the CPU cache.
const compareBufferSize = 256 << 10

func (c *compareSink) consumeChunk(data []byte, offset int64) error {
	opened, err := os.Open(c.path)
	if err != nil {
		return err
	}
	defer opened.Close()
	buffer := cache.NewBuffer(min(len(data), compareBufferSize))
	defer buffer.Release()
	for expected := range slices.Chunk(data, compareBufferSize) {
		actual := buffer.Bytes[:len(expected)]
		if _, err := opened.ReadAt(actual, offset); err != nil {
			return fmt.Errorf("%s: %w", c.path, err)
		}
		if !bytes.Equal(actual, expected) {
			if c.recordDifferences(actual, expected, offset); c.stopAtFirst {
				return errDiffers
			}
		}
		offset += int64(len(expected))
	}
	return nil
}

func (*compareSink) finishFile() error { return nil }

// recordDifferences records the tensors in which actual and expected differ at offset.
func (c *compareSink) recordDifferences(actual, expected []byte, offset int64) {
	header := c.header()
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if header == nil {
		c.differences[Difference{File: c.name, Problem: "bytes differ"}] = true
		return
	}
	end := offset + int64(len(expected))
	rangeDiffers := func(rangeStart, rangeEnd int64) bool {
		rangeStart, rangeEnd = max(rangeStart, offset)-offset, min(rangeEnd, end)-offset
		return rangeStart < rangeEnd && !bytes.Equal(actual[rangeStart:rangeEnd], expected[rangeStart:rangeEnd])
	}
	if rangeDiffers(0, header.Size) {
		c.differences[Difference{File: c.name, Problem: "header differs"}] = true
	}
	tensors := header.Tensors
	first := sort.Search(len(tensors), func(i int) bool { return tensors[i].Offset+tensors[i].Size > offset })
	for _, tensor := range tensors[first:] {
		if tensor.Offset >= end {
			break
		}
		if rangeDiffers(tensor.Offset, tensor.Offset+tensor.Size) {
			c.differences[Difference{c.name, tensor.Name, "bytes differ"}] = true
		}
	}
}
