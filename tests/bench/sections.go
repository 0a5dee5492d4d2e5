//go:build linux

package main

import (
	"fmt"
	"slices"
)

var (
	// The views of the BF16 model. "-plain" is llm-compressor's arithmetic: no scale search or zero points.
	viewConversions = listConversionsFrom("bf16", "bf16", "fp8-block128", "fp8-1d-256", "fp4-moe", "fp8-dynamic", "fp8-tensor",
		"int8", "int4", "int4-plain", "mxfp4", "nvfp4", "nvfp4-plain")
	// The BF16 model's other encodings, which all decode to its size.
	sameSizeDecodings = listConversionsTo("bf16", slices.Concat([]string{"f16", "fp8-block128", "modelopt-nvfp4"}, exportedInputs)...)
	// Inputs whose decoded size differs from the BF16 model's.
	otherSizeDecodings = listConversionsTo("bf16", "f32", "gpt-oss", "deepseek-v4", "awq", "gptq", "gptq-act-order")
	allDecodings       = slices.Concat(sameSizeDecodings, otherSizeDecodings)
	// One conversion for each family of kernels.
	kernelConversions = slices.Concat(listConversionsFrom("bf16", "fp8-block128", "fp4-moe", "int4", "nvfp4"), listConversionsTo("bf16", "fp8-block128", "mxfp4"))

	readMethods = []string{"read", "mmap"}
	accounts    = []account{rootAccount, userAccount}
)

func listConversionsFrom(input string, views ...string) (conversions []conversion) {
	for _, view := range views {
		conversions = append(conversions, conversion{input: input, view: view})
	}
	return conversions
}

func listConversionsTo(view string, inputs ...string) (conversions []conversion) {
	for _, input := range inputs {
		conversions = append(conversions, conversion{input: input, view: view})
	}
	return conversions
}

func withKernels(kernels string, conversions []conversion) []conversion {
	conversions = slices.Clone(conversions)
	for i := range conversions {
		conversions[i].kernels = kernels
	}
	return conversions
}

func (b *bench) listSections() []section {
	return slices.Concat([]section{
		b.newExportViewsSection(),
		b.newImatrixSection(),
		{"export-sources", append([]group{b.newExportGroup(sameSizeDecodings...)}, b.listExportGroups(otherSizeDecodings)...)},
		{"requantize", slices.Concat(
			[]group{b.newExportGroup(listConversionsFrom("fp8-block128", "fp8-1d-256", "fp4-moe", "nvfp4")...)},
			b.listExportGroups(slices.Concat(listConversionsTo("mxfp4", "gpt-oss", "deepseek-v4"), listConversionsTo("nvfp4", "modelopt-nvfp4"))))},
		{"recipes", b.listRecipeGroups()},
		b.newLoRASection(),
		{"odd", b.listEdgeCaseGroups()},
		{"mount-views", b.listMountGroups(viewConversions, readMethods...)},
		{"mount-backward", b.listMountGroups(prefetchConversions, "mmap-backward")},
		{"prefetch", b.listPrefetchGroups()},
		{"prefetch-cgroup", b.listPrefetchCgroupGroups()},
		{"mount-sources", b.listMountGroups(allDecodings, readMethods...)},
		{"mount-cache", b.listMountCacheGroups()},
		{"mount-memory", b.listMountMemoryGroups()},
		{"expert-parallel", b.listExpertParallelGroups()},
		{"safe-open", b.listSafeOpenGroups()},
		{"transformers", b.listTransformersGroups()},
		{"first-token", b.listFirstTokenGroups()},
		{"threaded-loaders", b.listThreadedLoaderGroups()},
		{"diff", b.listDiffGroups()},
		{"api", b.listAPIGroups()},
		{"avx2", b.listAVX2Groups()},
		{"portable", []group{b.newExportGroup(withKernels("portable", kernelConversions)...)}},
		{"cores", b.listCoreScalingGroups()},
		{"terabyte", b.listTerabyteGroups()},
		{"far-end", []group{{rows: []row{{name: "last rows of a huge tensor", job: b.verifyHugeTensorTail}}}}},
	}, b.listGGUFSections(), b.listFeatureSections())
}

func (b *bench) newExportViewsSection() section {
	return section{"export-views", []group{b.newExportGroup(viewConversions...)}}
}

// newExportGroup returns a group for conversions that share one copy baseline.
func (b *bench) newExportGroup(conversions ...conversion) group {
	// The baseline runs after the first row that matches the filter, and may copy that row's output.
	var lastConversion conversion
	g := group{baselineName: "copy", baseline: func() (measurement, error) { return b.newCopyJob(lastConversion)() }}
	for _, c := range conversions {
		export := func() (measurement, error) {
			lastConversion = c
			return b.newExportJob(c)()
		}
		g.rows = append(g.rows, row{c.String(), export, b.listPeers(c)})
	}
	return g
}

func (b *bench) listExportGroups(conversions []conversion) (groups []group) {
	for _, c := range conversions {
		groups = append(groups, b.newExportGroup(c))
	}
	return groups
}

func (b *bench) listRecipeGroups() []group {
	newConversion := func(input, view string, flags ...string) conversion {
		return conversion{input: input, view: view, flags: flags}
	}
	return []group{
		b.newExportGroup(
			conversion{input: "bf16", view: "like", referenceInput: "fp8-reference"},
			newConversion("bf16", "fp8-tensor", "--only", "*.o_proj"),
			newConversion("bf16", "fp8-1d-256", "--block", "1x512"),
			newConversion("bf16", "fp4-moe", "--block", "1x128"),
			newConversion("bf16", "fp8-block128", "--scale", "pow2"),
			newConversion("bf16", "fp8-block128", "--keep", "*.self_attn.*")),
		b.newExportGroup(newConversion("modelopt-nvfp4", "fp8-block128", "--only", "lm_head")),
		b.newExportGroup(newConversion("fp8-block128", "bf16-cast")),
	}
}

func (b *bench) listEdgeCaseGroups() []group {
	groups := []group{
		b.newExportGroup(listConversionsFrom("10-mb", "fp8-block128", "nvfp4")...),
		b.newExportGroup(listConversionsFrom("dense", "fp8-block128")...),
		b.newExportGroup(listConversionsFrom("small-experts", "fp8-block128", "nvfp4")...),
		b.newExportGroup(
			conversion{input: "huge-embedding", view: "fp8-block128"},
			conversion{input: "huge-embedding", view: "fp8-block128", flags: []string{"--only", "model.embed_tokens"}}),
		b.newExportGroup(listConversionsFrom("partial-blocks", "bf16")...),
		b.newExportGroup(listConversionsFrom("partial-blocks", "fp8-1d-256")...),
		b.newExportGroup(listConversionsFrom("stacks", "fp8-block128")...),
		b.newExportGroup(listConversionsFrom("transposed-stack", "fp8-block128", "nvfp4")...),
		b.newExportGroup(
			conversion{input: "bf16", view: "fp8-block128", coldCache: true},
			conversion{input: "bf16", view: "nvfp4", coldCache: true}),
	}
	if b.realModelPath != "" || b.reportOnly {
		groups = append(groups, b.newExportGroup(listConversionsFrom("real", "fp8-dynamic", "nvfp4")...))
	}
	return groups
}

func (b *bench) listMountGroups(conversions []conversion, methods ...string) (groups []group) {
	for _, method := range methods {
		g := group{baselineName: "transport", baseline: b.newTransportJob(b.newShardReader(method)), compareThroughput: true}
		for _, c := range conversions {
			for _, runAs := range accounts {
				g.rows = append(g.rows, row{name: fmt.Sprintf("%s, %s, %s", c, method, runAs), job: b.newMountJob(c, runAs, b.newShardReader(method))})
			}
		}
		groups = append(groups, g)
	}
	return groups
}

// listMountCacheGroups measures cached rereads, and the bytes converted for partial and concurrent reads.
func (b *bench) listMountCacheGroups() (groups []group) {
	c := conversion{input: "dense", view: "fp8-block128"}
	lmHeadConversion := conversion{input: "dense", view: "fp8-block128", flags: []string{"--only", "lm_head"}}
	var counterGroup group
	for _, method := range readMethods {
		rereadShards := measureSecondRead(b.newShardReader(method))
		groups = append(groups, group{baselineName: "local file", baseline: b.newExportReadJob(c, rereadShards), rows: []row{
			{name: "second " + method, job: b.newMountJob(c, rootAccount, rereadShards)},
		}})
		for _, runAs := range accounts {
			suffix := fmt.Sprintf(", %s, %s", method, runAs)
			counterGroup.rows = append(counterGroup.rows,
				row{name: "one projection" + suffix, job: b.newMountJob(c, runAs, b.newTensorReader(method, "model.layers.0.mlp.gate_proj.weight", 0, new(string)))},
				row{name: "lm_head" + suffix, job: b.newMountJob(lmHeadConversion, runAs, b.newTensorReader(method, "lm_head.weight", 0, new(string)))},
				row{name: "eight ranks" + suffix, job: b.newMountJob(c, runAs, readConcurrently(8, b.newShardReader(method)))})
		}
	}
	return append(groups, counterGroup)
}

// listMountMemoryGroups measures the server's peak memory with nine readers and a small cache.
func (b *bench) listMountMemoryGroups() []group {
	var g group
	for _, input := range []string{"bf16", "transposed-stack"} {
		for _, coreCount := range []int{2, 16, 128} {
			c := conversion{input: input, view: "nvfp4", flags: []string{"--cache-size", "64MiB"}, serverEnv: fmt.Sprint("GOMAXPROCS=", coreCount)}
			g.rows = append(g.rows, row{name: c.String() + ", " + c.serverEnv, job: b.newMountJob(c, rootAccount, newPartitionedReader(9))})
		}
	}
	return []group{g}
}

func (b *bench) listSafeOpenGroups() []group {
	if b.pythonPath == "" && !b.reportOnly {
		return nil
	}
	g := group{baselineName: "transport", baseline: b.newTransportJob(b.newShardReader("mmap")), compareThroughput: true}
	for _, c := range slices.Concat(viewConversions, allDecodings) {
		g.rows = append(g.rows, row{name: c.String(), job: b.newMountJob(c, rootAccount, b.newLoaderReader("safe_open"))})
	}
	return []group{g}
}

func (b *bench) listTransformersGroups() (groups []group) {
	if b.pythonPath == "" && !b.reportOnly {
		return nil
	}
	for _, c := range []conversion{{input: "dense", view: "fp8-block128", coldCache: true}, {input: "dense-fp8", view: "bf16", coldCache: true}} {
		load := b.newLoaderReader("transformers")
		groups = append(groups, group{baselineName: "exported copy", baseline: b.newExportReadJob(c, load), rows: []row{
			{name: c.String(), job: b.newMountJob(c, rootAccount, load)},
		}})
	}
	return groups
}

func (b *bench) listDiffGroups() (groups []group) {
	addGroup := func(name string, inputs []string, flags ...string) {
		groups = append(groups, group{baselineName: "cat", baseline: b.newCatJob(inputs...), rows: []row{{name: name, job: b.newDiffJob(inputs, flags...)}}})
	}
	for _, c := range allDecodings {
		if c.input == "gpt-oss" || c.input == "deepseek-v4" { // These models have no BF16 input to compare with.
			addGroup(c.input+" --view bf16", []string{c.input}, "--view", "bf16")
		} else {
			addGroup("bf16 and "+c.input, []string{"bf16", c.input})
		}
	}
	addGroup("bf16 --view fp8-block128", []string{"bf16"}, "--view", "fp8-block128")
	return groups
}

func (b *bench) listAPIGroups() []group {
	g := group{baselineName: "cat of bf16", baseline: b.newCatJob("bf16")}
	for _, c := range slices.Concat(viewConversions, allDecodings) {
		g.rows = append(g.rows, row{name: c.String(), job: b.newAPIJob(c, 0)})
	}
	return []group{g}
}

// listAVX2Groups includes in-memory conversions, where disk I/O does not mask kernel speed.
func (b *bench) listAVX2Groups() []group {
	avx2Conversions := withKernels("avx2", kernelConversions)
	groups := []group{b.newExportGroup(avx2Conversions...)}
	for i, c := range kernelConversions {
		groups = append(groups, group{baselineName: "best kernels", baseline: b.newAPIJob(c, 0), rows: []row{
			{name: avx2Conversions[i].String() + ", in memory", job: b.newAPIJob(avx2Conversions[i], 0)},
		}})
	}
	return groups
}

func (b *bench) listCoreScalingGroups() (groups []group) {
	for _, c := range kernelConversions {
		groups = append(groups, group{baselineName: "two cores", baseline: b.newAPIJob(c, 2), rows: []row{
			{name: c.String() + ", in memory, one core", job: b.newAPIJob(c, 1)},
		}})
	}
	return groups
}

func (b *bench) listTerabyteGroups() []group {
	return []group{
		{rows: []row{
			{name: "plan", job: b.newPlanJob("deepseek-v3")},
			{name: "plan --max-size", job: b.newPlanJob("deepseek-v3", "--view", "nvfp4", "--max-size", "450GB")},
			{name: "mount and list", job: b.newMountAndListJob("deepseek-v3")},
		}},
		{baselineName: "1x", baseline: b.newPlanJob("deepseek-v3"), rows: []row{{name: "plan, 10x", job: b.newPlanJob("deepseek-v3x10")}}},
		{baselineName: "1x", baseline: b.newMountAndListJob("deepseek-v3"), rows: []row{
			{name: "mount and list, 10x", job: b.newMountAndListJob("deepseek-v3x10")},
		}},
	}
}
