package quant

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// The shape of a typical tile of a view.
const tileRows, tileCols = 256, 4096

func getCPUTime(b *testing.B) time.Duration {
	b.Helper()
	var usage unix.Rusage
	if err := unix.Getrusage(unix.RUSAGE_SELF, &usage); err != nil {
		b.Fatal(err)
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// benchmarkKernelSets reports billions of weights per second of CPU time, which is
// less sensitive to system load than wall time.
func benchmarkKernelSets(b *testing.B, name string, weights int, work func() error) {
	b.Helper()
	for _, set := range allSets {
		b.Run(name+"/"+set.name, func(b *testing.B) {
			withKernels(set, func() {
				start := getCPUTime(b)
				for b.Loop() {
					if err := work(); err != nil {
						b.Fatal(err)
					}
				}
				b.ReportMetric(float64(weights*b.N)/float64(getCPUTime(b)-start), "Gweights/s")
			})
		})
	}
}

func forEachSource(b *testing.B, benchmark func(name string, src *Band)) {
	b.Helper()
	weights := newNormalBand(tileRows, tileCols)
	for _, source := range []scheme{
		{"bf16", toBF16},
		{"f16", newEncoder(Cast, F16, None, 0, 0)},
		{"fp8-block128", toBlockFP8},
		{"int4", toInt4},
		{"mxfp4", toMXFP4},
		{"nvfp4", toNVFP4},
	} {
		benchmark(source.name, mustConvert(b, weights, source.Encoder))
	}
}

func BenchmarkConvert(b *testing.B) {
	forEachSource(b, func(name string, src *Band) {
		tensorMax := computeReferenceMaxAbs(naiveDecode(src))
		for _, target := range slices.Concat([]scheme{{"bf16", toBF16}}, quantizingSchemes, listGGMLSchemes()) {
			dst := mustConvert(b, src, target.Encoder)
			benchmarkKernelSets(b, name+"/"+target.name, tileRows*tileCols, func() error {
				return Convert(dst, src, target.Encoder, tensorMax)
			})
		}
	})
}

func BenchmarkImportance(b *testing.B) {
	src := mustConvert(b, newNormalBand(tileRows, tileCols), toBF16)
	src.Importance = generateImportance(newSeededRand(1), tileCols, 1)
	for _, target := range []scheme{{"int4", toInt4}, {"int4-asymmetric", toAsymmetricInt4}, {"mxfp4", toMXFP4}, {"nvfp4", toNVFP4}} {
		dst := mustConvert(b, src, target.Encoder)
		benchmarkKernelSets(b, target.name, tileRows*tileCols, func() error { return Convert(dst, src, target.Encoder, 0.1) })
	}
}

// Row lengths from real models: short, long, and not a multiple of the block width.
func BenchmarkRowLength(b *testing.B) {
	for _, columnCount := range []int{128, 576, 768, 2880, 7168, 18432} {
		src := mustConvert(b, newNormalBand(roundUpToMultiple(tileRows*tileCols/columnCount, 128), columnCount), toBF16)
		for _, target := range quantizingSchemes {
			dst := mustConvert(b, src, target.Encoder)
			benchmarkKernelSets(b, fmt.Sprintf("%d/%s", columnCount, target.name), src.Rows*columnCount, func() error {
				return Convert(dst, src, target.Encoder, 0.1)
			})
		}
	}
}

func BenchmarkMaxAbs(b *testing.B) {
	forEachSource(b, func(name string, src *Band) {
		benchmarkKernelSets(b, name, tileRows*tileCols, func() error {
			_, err := MaxAbs(src)
			return err
		})
	})
}

func BenchmarkCompare(b *testing.B) {
	original := mustConvert(b, newNormalBand(tileRows, tileCols), toBF16)
	forEachSource(b, func(name string, src *Band) {
		benchmarkKernelSets(b, name, tileRows*tileCols, func() error {
			Compare(original, src)
			return nil
		})
	})
}

// One BF16 expert each of Qwen3-VL-MoE, gpt-oss and Llama 4.
func BenchmarkTranspose(b *testing.B) {
	for _, shape := range [][2]int{{2048, 1536}, {2880, 5760}, {5120, 8192}} {
		rowCount, columnCount := shape[0], shape[1]
		src, dst := newPoisonedBytes(2*rowCount*columnCount), newPoisonedBytes(2*rowCount*columnCount)
		benchmarkKernelSets(b, fmt.Sprintf("%dx%d", rowCount, columnCount), rowCount*columnCount, func() error {
			Transpose(dst, src, rowCount, columnCount, 2*columnCount, 2)
			return nil
		})
	}
}
