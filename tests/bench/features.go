//go:build linux

package main

import (
	"fmt"
	"os/exec"
	"slices"
	"strconv"

	"qfs/internal/synth"
)

// A featureModel is a BF16 input with a tokenizer. The names of its importance
// matrix, adapters and quantized encodings start with its own.
type featureModel struct {
	name         string
	checkpoint   synth.Checkpoint
	adapterRanks []int64
}

// listFeatureModels returns dense models of 10 MB and 1 GB, and 0.5 GB of small experts, in shapes that no other input has.
func (b *bench) listFeatureModels() []featureModel {
	return []featureModel{
		{"small", synth.Llama(synth.Size{Layers: 5, Hidden: 256, Intermediate: 768, Vocabulary: 2000}), []int64{16, 256}},
		{"large", synth.Llama(b.scaleSize(synth.Size{Layers: 14, Hidden: 1536, Intermediate: 4352, Vocabulary: 40000})).WithShardCount(2), []int64{16, 256}},
		{"experts", newFoldableMoE(b.scaleSize(synth.Size{Layers: 3, Hidden: 1024, Intermediate: 256, Experts: 96, Vocabulary: 8000})), []int64{16}},
	}
}

func (m featureModel) getAdapterName(rank int64) string {
	return m.name + "-" + getAdapterInputName(rank)
}

func (b *bench) addFeatureGenerators(generators map[string]func(string) error) {
	for _, m := range b.listFeatureModels() {
		generators[m.name] = newTokenizedGenerator(m.checkpoint)
		generators[m.name+imatrixSuffix] = b.newImatrixGenerator(m.name)
		generators[m.name+"-awq"] = m.checkpoint.AWQ().Write
		generators[m.name+"-gptq"] = m.checkpoint.GPTQ(false).Write
		generators[m.name+"-gptq-act-order"] = m.checkpoint.GPTQ(true).Write
		for _, rank := range m.adapterRanks {
			generators[m.getAdapterName(rank)] = synth.Adapter{Model: m.checkpoint, Rank: rank}.Write
		}
	}
}

// listConversions returns one conversion for each feature, after fp8-dynamic as a control.
func (m featureModel) listConversions() []conversion {
	conversions := listConversionsFrom(m.name, "fp8-dynamic", "mxfp8", "int4", "gguf-q8_0", "gguf-q4_k_m")
	for _, view := range []string{"int4", "nvfp4", "mxfp4", "gguf-q4_k_m"} {
		conversions = append(conversions, conversion{input: m.name, view: view, usesImatrix: true})
	}
	for _, rank := range m.adapterRanks {
		conversions = append(conversions, conversion{input: m.name, view: "fp8-dynamic", adapterInput: m.getAdapterName(rank)})
	}
	// AWQ and block FP8 have about the sizes of int4 and of its upgrade.
	maxSize := (m.checkpoint.AWQ().Size() + m.checkpoint.BlockFP8().Size()) / 2
	conversions = append(conversions, conversion{input: m.name, view: "int4", flags: []string{"--max-size", strconv.FormatInt(maxSize/1e6, 10) + "MB"}})
	return append(conversions, listConversionsTo("bf16", m.name+"-awq", m.name+"-gptq", m.name+"-gptq-act-order")...)
}

// listFeatureSections runs every feature through every interface, with one section per interface.
func (b *bench) listFeatureSections() []section {
	sections := []section{{name: "features-export"}, {name: "features-mount"}, {name: "features-run"}, {name: "features-diff"}, {name: "features-api"}}
	read := b.newShardReader("read")
	transport := group{baselineName: "transport", baseline: b.newTransportJob(read), compareThroughput: true}
	for _, m := range b.listFeatureModels() {
		conversions := m.listConversions()
		addRows := func(g group, newJob func(conversion) job) group {
			for _, c := range conversions {
				g.rows = append(g.rows, row{name: c.String(), job: newJob(c)})
			}
			return g
		}
		cat := group{baselineName: "cat of " + m.name, baseline: b.newCatJob(m.name)}
		for i, g := range []group{
			b.newExportGroup(conversions...),
			addRows(transport, func(c conversion) job { return b.newMountJob(c, rootAccount, read) }),
			addRows(transport, b.newRunJob),
			addRows(cat, b.newViewDiffJob),
			addRows(cat, func(c conversion) job { return b.newAPIJob(c, 0) }),
		} {
			sections[i].groups = append(sections[i].groups, g)
		}
	}
	return sections
}

// newRunJob times `qfs run` from start to exit, with a child that reads the view at once.
func (b *bench) newRunJob(c conversion) job {
	return func() (measurement, error) {
		source, flags, err := b.prepareConversion(c)
		if err != nil {
			return measurement{}, err
		}
		cmd := b.newQFSCommand(slices.Concat([]string{"run", source}, flags, []string{"--"}, b.newChildCommand("read", "read", "{}").Args)...)
		var pass measurement
		sample, err := decodeOutput(cmd, &pass)
		sample.Bytes, sample.Note = pass.Bytes, fmt.Sprintf("start-up and exit take %.0f ms", 1000*(sample.Seconds-pass.Seconds))
		return sample, err
	}
}

// newViewDiffJob compares the view of c with its source.
func (b *bench) newViewDiffJob(c conversion) job {
	return b.newConversionJob(c, 1, func(source string, flags []string) *exec.Cmd {
		return b.newQFSCommand(append([]string{"diff", source}, flags...)...)
	})
}
