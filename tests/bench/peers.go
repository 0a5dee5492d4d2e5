//go:build linux

package main

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

const pythonScript = "tests/bench/peers.py"

// compressorPresets maps view names to the equivalent llm-compressor presets.
var compressorPresets = map[string]string{
	"fp8-block128": "FP8_BLOCK", "fp8-dynamic": "FP8_DYNAMIC", "int8": "W8A8",
	"int4": "W4A16", "mxfp4": "MXFP4A16", "nvfp4": "NVFP4A16",
}

// listPeers returns the tools that support conversion c. A tool that is not installed has a nil job.
func (b *bench) listPeers(c conversion) []peer {
	view := strings.TrimSuffix(c.view, "-plain")
	workload := c.input + " to " + view
	newPythonPeer := func(tool string, args ...string) peer {
		if b.pythonPath == "" {
			return peer{tool: tool, workload: workload}
		}
		return peer{tool, workload, b.newPeerJob(c, func(source, outputDirectory string) (measurement, error) {
			return runSelfTimedCommand(exec.Command(b.pythonPath, slices.Concat([]string{pythonScript}, args, []string{source, outputDirectory})...))
		})}
	}
	anamnesis := peer{tool: "anamnesis", workload: workload}
	if b.anamnesisPath != "" {
		anamnesis.job = b.newPeerJob(c, b.runAnamnesis)
	}
	switch {
	case c.adapterInput != "":
		return b.listLoRAPeers(c)
	case len(c.flags) > 0 || c.coldCache || c.usesImatrix:
	case (c.input == "bf16" || c.input == "real") && compressorPresets[view] != "":
		return []peer{newPythonPeer("llm-compressor", "quantize_with_llm_compressor", compressorPresets[view])}
	case c.input == "bf16" && (view == "fp8-1d-256" || view == "fp4-moe"):
		return []peer{newPythonPeer("NumPy", "quantize_with_numpy", view)}
	case view != "bf16":
	case c.input == "fp8-block128", c.input == "fp8-dynamic":
		return []peer{newPythonPeer("compressed-tensors", "decode_to_bf16"), anamnesis}
	case compressorPresets[c.input] != "":
		return []peer{newPythonPeer("compressed-tensors", "decode_to_bf16")}
	case c.input == "fp8-tensor", c.input == "modelopt-nvfp4":
		return []peer{anamnesis}
	}
	return nil
}

func (b *bench) newPeerJob(c conversion, convert func(source, outputDirectory string) (measurement, error)) job {
	return func() (measurement, error) {
		outputDirectory := b.getWorkPath("peer")
		if err := errors.Join(os.RemoveAll(outputDirectory), os.Mkdir(outputDirectory, 0o755)); err != nil {
			return measurement{}, err
		}
		source, _, err := b.prepareConversion(c)
		if err != nil {
			return measurement{}, err
		}
		sample, err := convert(source, outputDirectory)
		return sample, errors.Join(err, os.RemoveAll(outputDirectory))
	}
}

// runAnamnesis converts shard by shard; the program uses every core on each.
func (b *bench) runAnamnesis(source, outputDirectory string) (measurement, error) {
	var total measurement
	for _, shard := range listShards(source) {
		sample, err := timeCommand(exec.Command(b.anamnesisPath, "remember", shard, "--output", filepath.Join(outputDirectory, filepath.Base(shard))), 0)
		if err != nil {
			return measurement{}, err
		}
		total.Seconds += sample.Seconds
		total.CPUSeconds += sample.CPUSeconds
		total.PeakBytes = max(total.PeakBytes, sample.PeakBytes)
	}
	return total, nil
}
