//go:build linux

package main

import (
	"errors"
	"fmt"
	"os/exec"

	"qfs/internal/synth"
)

var adapterRanks = []int64{16, 64, 256}

func getAdapterInputName(rank int64) string { return fmt.Sprint("lora-", rank) }

// addAdapterGenerators adds adapters for all projections of model, the input "dense".
func addAdapterGenerators(generators map[string]func(string) error, model synth.Checkpoint) {
	for _, rank := range adapterRanks {
		generators[getAdapterInputName(rank)] = synth.Adapter{Model: model, Rank: rank}.Write
	}
}

func (b *bench) newLoRASection() section {
	conversions := listConversionsFrom("dense", "fp8-dynamic")
	for _, rank := range adapterRanks {
		conversions = append(conversions, conversion{input: "dense", view: "fp8-dynamic", adapterInput: getAdapterInputName(rank)})
	}
	for _, view := range []string{"bf16", "nvfp4"} {
		conversions = append(conversions, conversion{input: "dense", view: view, adapterInput: getAdapterInputName(adapterRanks[0])})
	}
	return section{"lora", []group{b.newExportGroup(conversions...)}}
}

// prepareAdapter returns the flags that merge the adapter of c, whose pages it caches.
func (b *bench) prepareAdapter(c conversion) (flags []string, err error) {
	if c.adapterInput == "" {
		return nil, nil
	}
	directory, err := b.ensureInput(c.adapterInput)
	return []string{"--lora", directory}, errors.Join(err, warmPageCache(directory))
}

// listLoRAPeers returns PEFT's merge and save, followed by llm-compressor.
func (b *bench) listLoRAPeers(c conversion) []peer {
	if c.view != "fp8-dynamic" {
		return nil
	}
	p := peer{tool: "PEFT and llm-compressor", workload: c.String()}
	if b.pythonPath != "" {
		p.job = b.newPeerJob(c, func(source, outputDirectory string) (measurement, error) {
			adapter := b.getWorkPath("inputs", c.adapterInput)
			return runSelfTimedCommand(exec.Command(b.pythonPath, pythonScript, "merge_and_quantize", compressorPresets[c.view], adapter, source, outputDirectory))
		})
	}
	return []peer{p}
}
