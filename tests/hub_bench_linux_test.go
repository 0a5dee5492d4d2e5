package tests

import (
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"qfs/internal/hub/hubtest"
	"qfs/internal/synth"
)

var highLatencyHub = hubtest.Options{Latency: 50 * time.Millisecond, BytesPerSecond: 200e6}

// measurePeakMiB runs qfs and returns its peak resident set size in MiB.
func measurePeakMiB(b *testing.B, args ...string) float64 {
	cmd := exec.Command(qfsBinary, args...)
	if output, err := cmd.CombinedOutput(); err != nil {
		b.Fatalf("%v\n%s", err, output)
	}
	return float64(cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss) / 1024
}

// BenchmarkHubExport times whole commands on models of about 2 GB.
func BenchmarkHubExport(b *testing.B) {
	for _, input := range []struct {
		name  string
		model synth.Checkpoint
		views []string
	}{
		{
			"dense", synth.Llama(synth.Size{Layers: 14, Hidden: 2048, Intermediate: 8192, Vocabulary: 32000}).WithShardCount(2),
			[]string{"fp8-block128", "nvfp4"},
		},
		{
			"large-tensors", synth.Llama(synth.Size{Layers: 2, Hidden: 4096, Intermediate: 28672, Vocabulary: 32000}),
			[]string{"fp8-tensor", "nvfp4"},
		},
		{
			"small-fp8-experts", synth.MoE(synth.Size{Layers: 24, Hidden: 1024, Intermediate: 256, Experts: 100, Vocabulary: 32000}).BlockFP8().WithShardCount(3),
			[]string{"bf16", "fp4-moe"},
		},
	} {
		b.Run(input.name, func(b *testing.B) {
			_, server := serveHub(b, input.model, highLatencyHub)
			syscall.Sync() // Otherwise the first export waits for writeback of the model.
			for _, view := range input.views {
				b.Run(view, func(b *testing.B) { benchmarkHubExport(b, server, view, input.model.Size()) })
			}
		})
	}
}

func benchmarkHubExport(b *testing.B, server *hubtest.Server, view string, size int64) {
	outputDirectory, peakMiB := filepath.Join(b.TempDir(), "out"), 0.0
	server.FileBytes.Store(0)
	server.RequestCount.Store(0)
	for b.Loop() {
		peakMiB = max(peakMiB, measurePeakMiB(b, "export", hubtest.Spec, outputDirectory, "--view", view))
		b.StopTimer()
		if err := os.RemoveAll(outputDirectory); err != nil {
			b.Fatal(err)
		}
		b.StartTimer()
	}
	downloaded := float64(server.FileBytes.Load())
	b.ReportMetric(100*downloaded/b.Elapsed().Seconds()/float64(highLatencyHub.BytesPerSecond), "%-of-cap")
	b.ReportMetric(downloaded/float64(b.N)/float64(size), "downloads/byte")
	b.ReportMetric(float64(server.RequestCount.Load())/float64(b.N), "requests")
	b.ReportMetric(peakMiB, "peak-MiB")
}

// BenchmarkHubPlan times plan on 163 shards.
func BenchmarkHubPlan(b *testing.B) {
	_, server := serveHub(b, synth.DeepSeekV3(1), highLatencyHub)
	peakMiB := 0.0
	for b.Loop() {
		peakMiB = max(peakMiB, measurePeakMiB(b, "plan", hubtest.Spec))
	}
	b.ReportMetric(float64(server.FileBytes.Load())/float64(b.N)/1e6, "MB-downloaded")
	b.ReportMetric(peakMiB, "peak-MiB")
}
