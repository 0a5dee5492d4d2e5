//go:build linux

package main

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

var ggufViews = []string{"gguf-bf16", "gguf-f16", "gguf-q8_0", "gguf-q4_0", "gguf-q4_k_m", "gguf-q5_k_m", "gguf-q6_k"}

// listGGUFSections returns the GGUF exports against the copy limit, and their CPU time
// against llama.cpp's tools.
func (b *bench) listGGUFSections() []section {
	exports := section{"gguf", []group{
		{rows: []row{{name: "deepseek-v3-gguf, mount and read the header", job: b.newGGUFHeaderJob("deepseek-v3-gguf", "gguf-q4_k_m")}}},
		b.newExportGroup(listConversionsFrom("huge-embedding-gguf", "gguf-q4_k_m")...),
	}}
	if b.realModelPath == "" && !b.reportOnly {
		return []section{exports}
	}
	exports.groups = append(exports.groups, b.newExportGroup(listConversionsFrom("real", ggufViews...)...))
	var cpuGroup group
	for _, kernels := range []string{"", "avx2"} {
		c := conversion{input: "real", view: "gguf-q4_k_m", kernels: kernels}
		cpuGroup.rows = append(cpuGroup.rows, row{c.String() + ", CPU seconds", measureCPUTime(b.newExportJob(c)), b.listLlamaPeers(c)})
	}
	return []section{exports, {"gguf-cpu", []group{cpuGroup}}}
}

// measureCPUTime makes CPU time the figure that rows and peers are compared by.
func measureCPUTime(measure job) job {
	return func() (measurement, error) {
		sample, err := measure()
		sample.Seconds = sample.CPUSeconds
		return sample, err
	}
}

// listLlamaPeers returns llama-quantize on a BF16 file that already exists, and with the
// converter that writes that file.
func (b *bench) listLlamaPeers(c conversion) []peer {
	workload := c.input + " to " + c.view
	peers := []peer{{tool: "llama-quantize", workload: workload}, {tool: "converter and llama-quantize", workload: workload}}
	if b.llamaQuantizePath == "" {
		return peers
	}
	quantize := func(directory string) (measurement, error) {
		inputs := listShards(directory)
		if len(inputs) != 1 {
			return measurement{}, errors.New(directory + " must contain one .gguf file")
		}
		return timeCommand(exec.Command(b.llamaQuantizePath, inputs[0], filepath.Join(directory, "quantized.gguf"), strings.TrimPrefix(c.view, "gguf-")), 0)
	}
	peers[0].job = measureCPUTime(b.newPeerJob(c, func(source, outputDirectory string) (measurement, error) {
		if _, err := captureOutput(b.newQFSCommand("export", source, outputDirectory, "--view", "gguf-bf16")); err != nil {
			return measurement{}, err
		}
		if err := errors.Join(warmPageCache(outputDirectory), b.syncAndPrefaultMemory()); err != nil {
			return measurement{}, err
		}
		return quantize(outputDirectory)
	}))
	if b.pythonPath == "" || b.ggufConverterPath == "" {
		return peers
	}
	peers[1].job = measureCPUTime(b.newPeerJob(c, func(source, outputDirectory string) (measurement, error) {
		converted, err := timeCommand(exec.Command(b.pythonPath, b.ggufConverterPath, source, "--outtype", "bf16", "--outfile", filepath.Join(outputDirectory, "bf16.gguf")), 0)
		if err != nil {
			return measurement{}, err
		}
		quantized, err := quantize(outputDirectory)
		return measurement{CPUSeconds: converted.CPUSeconds + quantized.CPUSeconds, PeakBytes: max(converted.PeakBytes, quantized.PeakBytes)}, err
	}))
	return peers
}

// newGGUFHeaderJob times a mount from its start until the view's first bytes are read.
func (b *bench) newGGUFHeaderJob(input, view string) job {
	return b.newMountStartJob(input, []string{"--view", view}, func(mountpoint string) error {
		paths := listShards(filepath.Join(mountpoint, view))
		if len(paths) != 1 {
			return errors.New(view + " must contain one .gguf file")
		}
		file, err := os.Open(paths[0])
		if err != nil {
			return err
		}
		_, err = file.Read(make([]byte, 4096))
		return errors.Join(err, file.Close())
	})
}
