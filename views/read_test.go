package views

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"io/fs"
	"math"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"testing/fstest"
	"time"

	"qfs/internal/checkpoint"
	"qfs/internal/format"
	"qfs/internal/synth"
	"qfs/quant"
	"qfs/source"
	"qfs/tensorcodec"
	"qfs/views/internal/plan"
	"qfs/views/internal/tile"
)

func openWithTiles(tree fs.FS, options tile.Options) *Source {
	s := must(Open(tree, Options{}))
	s.converter = tile.NewConverter(options)
	return s
}

// convertWholeMatrix encodes a matrix in one call, with no tiles and no cache.
func convertWholeMatrix(m matrix, encoder quant.Encoder, maxAbs float32) *quant.Band {
	src := &quant.Band{Format: quant.Format{Code: quant.F32}, Rows: m.rows, Cols: m.cols, Codes: must(binary.Append(nil, binary.LittleEndian, m.values))}
	blockRowCount, blockColumnCount := encoder.Block.Grid(m.rows, m.cols)
	dst := &quant.Band{
		Format: encoder.Format, Rows: m.rows, Cols: m.cols, GlobalScale: quant.ComputeGlobalScale(maxAbs),
		Codes: make([]byte, encoder.Code.Bytes(len(m.values))), Scales: make([]byte, encoder.Scale.Bytes(blockRowCount*blockColumnCount)),
	}
	if encoder.Method == quant.Asymmetric {
		dst.ZeroPoints = make([]byte, blockRowCount*blockColumnCount)
	}
	if err := quant.Convert(dst, src, encoder, maxAbs); err != nil {
		panic(err)
	}
	return dst
}

// computeGroupMaxAbs returns the maximum absolute value of module and, if fused, its fused siblings.
func computeGroupMaxAbs(weights map[string]matrix, module string, fused bool) (maxAbs float32) {
	names := []string{module}
	for _, fusedGroup := range [][]string{{"q_proj", "k_proj", "v_proj"}, {"gate_proj", "up_proj"}} {
		for _, leaf := range fusedGroup {
			for _, sibling := range fusedGroup {
				if parent, ok := strings.CutSuffix(module, "."+leaf); ok && fused {
					names = append(names, parent+"."+sibling)
				}
			}
		}
	}
	for _, name := range names {
		for _, value := range weights[name].values {
			maxAbs = max(maxAbs, float32(math.Abs(float64(value))))
		}
	}
	return maxAbs
}

// buildReferenceShards builds the expected shards of v from their headers and whole-tensor conversions.
func buildReferenceShards(t *testing.T, tree fs.FS, v *View) map[string][]byte {
	stored, weights := readTensors(tree), decodeWeights(tree)
	expected := map[string][]byte{}
	for _, m := range v.plan.(safetensorsPlan).Checkpoint().Modules {
		decision, weight := v.plan.(safetensorsPlan).GetDecision(m), weights[m.Name]
		switch {
		case decision.Action == plan.ActionEncode:
			band := convertWholeMatrix(weight, decision.Target.Encoder, computeGroupMaxAbs(weights, m.Name, decision.Target.Global != quant.NoGlobal))
			expected[m.Name+"."+decision.Target.CodesName], expected[m.Name+"."+decision.Target.ScalesName] = band.Codes, band.Scales
			expected[m.Name+".weight_global_scale"] = must(binary.Append(nil, binary.LittleEndian, band.GlobalScale))
			if band.ZeroPoints != nil {
				packed := make([]byte, format.CountZeroPointBytes(decision.Target.Encoder, band.Rows, band.Cols))
				format.PackZeroPoints(packed, band)
				expected[m.Name+".weight_zero_point"] = packed
			}
			expected[m.Name+".weight_shape"] = must(binary.Append(nil, binary.LittleEndian, []int64{int64(weight.rows), int64(weight.cols)}))
		case decision.Action == plan.ActionDecode && m.Stack != nil:
			expected[m.Stack.Name] = append(expected[m.Stack.Name], convertWholeMatrix(weight.transpose(), format.GetBF16Target(false).Encoder, 0).Codes...)
		case decision.Action == plan.ActionDecode:
			expected[m.Name+".weight"] = convertWholeMatrix(weight, format.GetBF16Target(false).Encoder, 0).Codes
		}
	}
	shards := map[string][]byte{}
	for _, name := range must(fs.Glob(v, "*.safetensors")) {
		file := must(source.OpenFile(v, name))
		header := must(tensorcodec.ReadHeader(file, must(file.Stat()).Size()))
		shard := must(io.ReadAll(io.NewSectionReader(file, 0, header.Size)))
		for _, tensor := range header.Tensors {
			data, ok := expected[tensor.Name]
			if sourceTensor := stored[tensor.Name]; !ok && sourceTensor.DType == tensor.DType {
				data = sourceTensor.data
			} else if !ok {
				flat := matrix{1, int(sourceTensor.Elements()), make([]float32, sourceTensor.Elements())}
				for i := range flat.values {
					flat.values[i] = sourceTensor.getValue(i)
				}
				data = convertWholeMatrix(flat, format.GetBF16Target(false).Encoder, 0).Codes
			}
			if int64(len(data)) != tensor.Size {
				t.Fatalf("%s: %d bytes, expected %d", tensor.Name, tensor.Size, len(data))
			}
			shard = append(shard, data...)
		}
		shards[name] = shard
	}
	return shards
}

func TestRandomReadsMatchWholeTensorConversion(t *testing.T) {
	tallSize := synth.Size{Layers: 1, Hidden: 256, Intermediate: 384, Experts: 2, Vocabulary: 15}
	partialBlockSize := synth.Size{Layers: 1, Hidden: 320, Intermediate: 448, Experts: 2, Vocabulary: 15}
	for name, test := range map[string]struct {
		model synth.Checkpoint
		views []string
	}{
		"bf16":       {synth.MoE(tallSize).WithShardCount(2), append(DefaultViews(), "fp8-tensor")},
		"f16":        {synth.Llama(tallSize).F16(), []string{"bf16", "fp8-block128", "int4"}},
		"f32":        {synth.Llama(smallSize).F32(), []string{"bf16", "fp8-1d-256", "int8"}},
		"partial":    {synth.MoE(partialBlockSize).BlockFP8().WithShardCount(3), []string{"bf16", "fp8-block128", "fp8-1d-256", "fp4-moe", "nvfp4", "bf16-cast"}},
		"stacked":    {synth.Qwen35(smallSize), []string{"fp8-block128", "nvfp4"}},
		"transposed": {synth.Llama4(tallSize), []string{"fp8-block128", "nvfp4"}},
		"gpt-oss":    {synth.GPTOSS(smallSize), []string{"bf16"}},
	} {
		tree := generateCheckpoint(t, test.model)
		for _, view := range test.views {
			t.Run(name+"/"+view, func(t *testing.T) {
				expected := buildReferenceShards(t, tree, buildView(t, tree, view))
				s := openWithTiles(tree, tile.Options{CodesCacheBytes: 20_000, ScalesCacheBytes: 3000, TileBytes: 5000, MaxCachedReadBytes: 30_000})
				checkRandomReads(t, must(s.View(must(LoadRecipe(view)))), expected)
			})
		}
	}
}

func checkRandomReads(t *testing.T, v *View, shards map[string][]byte) {
	var readers sync.WaitGroup
	for name, expected := range shards {
		for seed := range uint64(8) {
			readers.Go(func() {
				random, file := rand.New(rand.NewPCG(seed, 1)), must(source.OpenFile(v, name))
				for iteration := range 30 {
					offset, length := random.IntN(len(expected)), random.IntN(1<<random.IntN(18))
					if iteration == int(seed) && seed%4 == 0 {
						offset, length = 0, len(expected)+1
					}
					source.Prefetch(file, int64(offset), int64(length))
					actual := bytes.Repeat([]byte{0xa5}, length)
					n, err := file.ReadAt(actual, int64(offset))
					if end := min(offset+length, len(expected)); !bytes.Equal(actual[:n], expected[offset:end]) || (err != nil) != (n < length) {
						t.Errorf("%s: mismatch in %d bytes at offset %d (read %d, %v)", name, length, offset, n, err)
						return
					}
				}
			})
		}
	}
	readers.Wait()
}

func TestSequentialReadConvertsEachTileOnce(t *testing.T) {
	tree := generateWithConfig(t, "{}", newBF16Weight("mlp.down_proj", 2048, 512))
	for _, view := range []string{"fp8-block128", "fp8-1d-256", "int4"} {
		// The weight exceeds the codes cache; evicting codes must not evict scales.
		s := openWithTiles(tree, tile.Options{CodesCacheBytes: 100_000, TileBytes: 1 << 16})
		v := must(s.View(must(LoadRecipe(view))))
		before := s.Stats()
		if before.TilesConverted != 0 {
			t.Errorf("%s: tiles were converted before the first read", view)
		}
		if _, err := io.Copy(struct{ io.Writer }{io.Discard}, must(v.Open("model.safetensors"))); err != nil {
			t.Fatal(err)
		}
		if after := s.Stats(); after.TilesConverted != 16 || after.SourceBytesRead-before.SourceBytesRead != 2048*512*2 {
			t.Errorf("%s: stats are %+v after the read and %+v before", view, after, before)
		}
	}
}

func TestStackedOutputConvertsEachExpertOnce(t *testing.T) {
	stack := synth.New("mlp.experts.down_proj", tensorcodec.BF16, 3, 128, 128)
	v := buildView(t, generateWithConfig(t, `{"model_type": "gemma4"}`, stack), "fp8-block128")
	if readTensors(v); v.source.Stats().TilesConverted != 3 {
		t.Errorf("got stats %+v, expected 3 converted tiles", v.source.Stats())
	}
}

func TestViewConformsToFSInterface(t *testing.T) {
	tree := generateWithConfig(t, "{}", newBF16Weight("mlp.down_proj", 2, 32))
	tree["code/modeling.py"] = &fstest.MapFile{Data: []byte("pass\n")}
	v := buildView(t, tree, "nvfp4")
	if err := fstest.TestFS(Tree(v.source, []*View{v}), "test/model.safetensors", "test/code/modeling.py", "test/qfs.json", ".qfs/test.tsv"); err != nil {
		t.Fatal(err)
	}
	var totalBytes int64
	for _, file := range copyToMemory(t, v) {
		totalBytes += int64(len(file.Data))
	}
	if totalBytes != v.Size() {
		t.Errorf("Size() is %d, expected the sum of file sizes %d", v.Size(), totalBytes)
	}
}

func TestTablesListOneSortedLinePerTensor(t *testing.T) {
	v := buildView(t, generateWithConfig(t, "{}", newBF16Weight("z\ttab", 3), newBF16Weight("mlp.down_proj", 2, 32)), "fp8-1d-256")
	lastLine := "\"z\\ttab.weight\"\tBF16\t[3]\t6\tmodel.safetensors\n"
	for name, expected := range map[string]string{
		"source": "mlp.down_proj.weight\tBF16\t[2,32]\t128\tmodel.safetensors\n" + lastLine,
		"test": "mlp.down_proj.weight\tF8_E4M3\t[2,32]\t64\tmodel.safetensors\n" +
			"mlp.down_proj.weight_scale_inv\tF32\t[2,1]\t8\tmodel.safetensors\n" + lastLine,
	} {
		if actual := string(must(fs.ReadFile(Tree(v.source, []*View{v}), ".qfs/"+name+".tsv"))); actual != expected {
			t.Errorf("%s: got %q", name, actual)
		}
	}
}

// sparseFile contains header, zero padding and trailer, size bytes in total.
type sparseFile struct {
	header, trailer []byte
	size            int64
}

func (h sparseFile) ReadAt(dst []byte, offset int64) (int, error) {
	clear(dst)
	copy(dst, h.header[min(offset, int64(len(h.header))):])
	if start := h.size - int64(len(h.trailer)); offset+int64(len(dst)) > start {
		copy(dst[max(start-offset, 0):], h.trailer[max(offset-start, 0):])
	}
	return len(dst), nil
}

func newSparseCheckpoint(config string, trailer []byte, tensors ...tensorcodec.Tensor) fs.FS {
	h := sparseFile{header: tensorcodec.AppendHeader(nil, nil, tensors), trailer: trailer}
	h.size = tensors[len(tensors)-1].Offset + tensors[len(tensors)-1].Size
	newEntry := func(name string, size int64, content io.ReaderAt) source.Entry {
		return source.Entry{Path: name, Size: size, Open: func() (source.File, error) {
			return source.NewFile(source.NewFileInfo(name, size, time.Time{}), content), nil
		}}
	}
	return source.NewTree([]source.Entry{newEntry("model.safetensors", h.size, h), newEntry("config.json", int64(len(config)), strings.NewReader(config))})
}

func TestReadAtEndOfLargeTensor(t *testing.T) {
	const rows, cols = 1<<23 + 128, 1024
	lastRows := generateWithConfig(t, "{}", newBF16Weight("mlp.down_proj", 128, cols))
	largeCheckpoint := newSparseCheckpoint("{}", readTensors(lastRows)["mlp.down_proj.weight"].data,
		tensorcodec.Tensor{Name: "mlp.down_proj.weight", DType: tensorcodec.BF16, Shape: []int64{rows, cols}})
	for _, view := range []string{"bf16", "fp8-block128", "fp8-1d-256", "mxfp4"} {
		expected, file := readTensors(buildView(t, lastRows, view)), must(source.OpenFile(buildView(t, largeCheckpoint, view), "model.safetensors"))
		for _, tensor := range must(tensorcodec.ReadHeader(file, must(file.Stat()).Size())).Tensors {
			trailer := expected[tensor.Name].data
			actual := make([]byte, len(trailer))
			if must(file.ReadAt(actual, tensor.Offset+tensor.Size-int64(len(trailer)))); len(trailer) == 0 || !bytes.Equal(actual, trailer) {
				t.Errorf("%s: mismatch in the last rows of %s", view, tensor.Name)
			}
		}
	}
}

func TestOversizedShapesAreRejectedBeforeReading(t *testing.T) {
	for expected, tensor := range map[string]tensorcodec.Tensor{
		fmt.Sprint(format.MaxRowLength):         {Name: "mlp.down_proj.weight", Shape: []int64{128, format.MaxRowLength + 128}},
		fmt.Sprint(checkpoint.MaxTensors):       {Name: "mlp.experts.down_proj", Shape: []int64{1 << 36, 16, 16}},
		fmt.Sprint(checkpoint.MaxExpertWeights): {Name: "mlp.experts.down_proj", Shape: []int64{1, 1 << 16, 1 << 16}},
	} {
		tensor.DType = tensorcodec.BF16
		_, err := tryBuildView(newSparseCheckpoint(`{"model_type": "llama4"}`, nil, tensor), "fp8-block128")
		assertErrorContains(t, err, "model.safetensors", tensor.Name, "limit of "+expected)
	}
}
