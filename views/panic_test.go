package views

import (
	"bytes"
	"io/fs"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"qfs/internal/synth"
	"qfs/source"
	"qfs/tensorcodec"
)

// panickingReader panics while isEnabled is set.
type panickingReader struct {
	*bytes.Reader
	isEnabled *atomic.Bool
}

func (r panickingReader) ReadAt(dst []byte, offset int64) (int, error) {
	if r.isEnabled.Load() {
		panic("injected")
	}
	return r.Reader.ReadAt(dst, offset)
}

// The cases cover the caller's goroutine and the workers for scales, tensor maxima and strips.
func TestPanicInAConversionFailsOnlyThatRead(t *testing.T) {
	for _, model := range []synth.Checkpoint{synth.Llama(smallSize), synth.Llama4(smallSize)} {
		files := generateCheckpoint(t, model)
		var isEnabled atomic.Bool
		var entries []source.Entry
		for name, file := range files {
			info := source.NewFileInfo(name, int64(len(file.Data)), file.ModTime)
			entries = append(entries, source.Entry{Path: name, Size: info.Size(), Open: func() (source.File, error) {
				return source.NewFile(info, panickingReader{bytes.NewReader(file.Data), &isEnabled}), nil
			}})
		}
		for _, name := range []string{"fp8-dynamic", "fp8-tensor"} {
			view := buildView(t, source.NewTree(entries), name)
			shard := must(source.OpenFile(view, "model.safetensors"))
			// Reading the header from shard would also convert and cache the first tensors.
			expected := must(fs.ReadFile(buildView(t, files, name), "model.safetensors"))
			tensors := must(tensorcodec.ReadHeader(bytes.NewReader(expected), int64(len(expected)))).Tensors
			isEnabled.Store(true)
			var readers sync.WaitGroup
			var errorCount, readCount atomic.Int64
			for _, tensor := range tensors {
				if tensor.DType != tensorcodec.F8E4M3 && !strings.Contains(tensor.Name, "_scale") {
					continue
				}
				for range 3 {
					readers.Go(func() {
						readCount.Add(1)
						if _, err := shard.ReadAt(make([]byte, tensor.Size), tensor.Offset); err != nil {
							errorCount.Add(1)
							assertErrorContains(t, err, "internal error")
						}
					})
				}
			}
			readers.Wait()
			isEnabled.Store(false)
			if errorCount.Load() == 0 || errorCount.Load() != readCount.Load() {
				t.Errorf("%s: %d of %d reads failed", name, errorCount.Load(), readCount.Load())
			}
			if !bytes.Equal(must(fs.ReadFile(view, "model.safetensors")), expected) {
				t.Errorf("%s: the shard is wrong after the panics", name)
			}
		}
	}
}
