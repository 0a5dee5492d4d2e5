package format

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"qfs/internal/family"
	"qfs/internal/jsonedit"
	"qfs/quant"
)

// buildIgnoreList names every unquantized module. The targets already exclude them,
// but SGLang rejects a layer that is in neither list.
func buildIgnoreList(model *Model) (entries []string) {
	names := model.listSkippedNames()
	for _, name := range slices.Concat(names.modules, names.vllmModules, names.transformersModules) {
		if strings.Contains(name, family.AnyIndex) {
			name = "re:" + quoteName(name) + "$"
		}
		entries = append(entries, name)
	}
	for _, parent := range slices.Concat(names.experts, names.vllmExperts, names.subtrees) {
		entries = append(entries, "re:"+quoteName(parent)+`\..*`)
	}
	// vLLM looks up a layer's experts as expert 0. It renames only exact names.
	for _, experts := range names.experts {
		entries = append(entries, experts)
		if !slices.ContainsFunc(model.listDescendants(experts+".0"), func(module Module) bool { return !module.IsStacked }) {
			entries = append(entries, experts+".0.gate_proj", experts+".0.up_proj", experts+".0.down_proj")
		}
	}
	return SortUnique(entries)
}

func (compressedDialect) WriteConfig(model *Model) (Output, error) {
	settings := jsonedit.Marshal(jsonedit.Object{
		"quant_method": compressedMethod, "quantization_status": "compressed",
		"ignore": buildIgnoreList(model), "kv_cache_scheme": nil,
	})
	return prependConfigGroups(settings, model, model.groupModulesByScheme(isAnyModule), true)
}

func (d compressedDialect) AmendConfig(base *Config, model *Model) (Output, error) {
	settings := jsonedit.ToDocument(base.Settings)
	needsPassThrough, _ := analyzeCollectedWeights(model)
	lacksPassThrough := needsPassThrough && !settings.Get("config_groups", passThroughGroupName).Exists()
	if isNeeded, err := base.checkAmendment(model); err != nil || !isNeeded && !lacksPassThrough {
		return Output{Settings: settings}, err
	}
	settings = settings.Set(model.amendSkipList(d, base.Settings, buildIgnoreList(model)), "ignore")
	return prependConfigGroups(settings, model, model.groupModulesByScheme(differsFromBase), false)
}

// prependConfigGroups adds an entry for each group before the existing config_groups.
func prependConfigGroups(settings jsonedit.Document, model *Model, groups []*schemeGroup, isNewConfig bool) (Output, error) {
	for _, group := range groups {
		if group.Scheme.Spec().compressed == nil {
			return Output{Settings: settings}, fmt.Errorf("a compressed-tensors config cannot describe %s", group.Target)
		}
	}
	// transformers assigns all routed experts to the first entry that targets any.
	slices.SortStableFunc(groups, func(a, b *schemeGroup) int { return cmp.Compare(b.expertCount, a.expertCount) })
	needsPassThrough, _ := analyzeCollectedWeights(model)
	if needsPassThrough {
		groups = slices.Insert(groups, 0, &schemeGroup{Target: new(newDefaultTarget(passThroughScheme))})
	}
	if len(groups) == 0 {
		return Output{Settings: settings}, nil
	}

	entries, formats := jsonedit.Document("{}"), []string{}
	existingEntries, isAssigned := settings.Get("config_groups"), map[string]bool{}
	for _, group := range groups {
		compressed := group.Scheme.Spec().compressed
		name, targets := passThroughGroupName, []string{passThroughTarget}
		if len(group.modules) > 0 {
			name, targets = compressed.name, listConfigTargets(model, func(module *Module) bool {
				return module.Target != nil && group.SharesConfigWith(module.Target) && (isNewConfig || module.DiffersFromBase)
			}, isNewConfig)
		}
		for entries.Get(name).Exists() || jsonedit.GetMember(existingEntries, name).Exists() {
			name += "_"
		}
		for _, target := range targets {
			isAssigned[target] = true
		}
		entries, formats = entries.Set(compressed.buildEntry(group.Target, targets), name), append(formats, compressed.format)
	}
	for name, entry := range existingEntries.ForEach {
		// vLLM assigns a duplicate target to the later entry.
		targets := slices.DeleteFunc(jsonedit.ToStrings(entry.Get("targets")), func(target string) bool {
			return isAssigned[target] || selectsOnlyChangedModules(model, target)
		})
		if index := slices.Index(targets, linearClass); index >= 0 {
			targets = slices.Replace(targets, index, index+1, listLinearTargets(model, existingEntries)...)
		}
		if formatName := cmp.Or(entry.Get("format").Str, settings.Get("format").Str); len(targets) > 0 && entry.IsObject() {
			amended := jsonedit.Document(entry.Raw).Set(formatName, "format").Set(targets, "targets")
			entries, formats = entries.SetRaw(string(amended), name.Str), append(formats, formatName)
		}
	}
	if len(slices.Compact(formats)) > 1 {
		formats[0] = mixedFormat
	}
	return Output{Settings: settings.SetRaw(string(entries), "config_groups").Set(formats[0], "format")}, nil
}

// listLinearTargets names the unchanged modules that only the target Linear selects.
// SGLang would prefer that target to another group's names of fused layers.
func listLinearTargets(model *Model, entries gjson.Result) []string {
	var targets []string
	for _, entry := range entries.ForEach {
		targets = append(targets, jsonedit.ToStrings(entry.Get("targets"))...)
	}
	named := CompileModuleList(compressedDialect{}, targets...)
	return listConfigTargets(model, func(module *Module) bool {
		return module.IsQuantized && !module.DiffersFromBase && !slices.ContainsFunc(model.listLoaderNames(module), named.Contains)
	}, true)
}

// selectsOnlyChangedModules reports whether an expression of the base config is obsolete.
func selectsOnlyChangedModules(model *Model, target string) (selectsChanged bool) {
	if !strings.HasPrefix(target, "re:") {
		return false
	}
	list := CompileModuleList(compressedDialect{}, target)
	for module := range model.iterateUnits() {
		if module.IsQuantized && slices.ContainsFunc(module.GetAliases(module.Name).List(module.Name), list.Contains) {
			if selectsChanged = true; !module.DiffersFromBase {
				return false
			}
		}
	}
	return selectsChanged
}

func (g *compressedGroup) buildEntry(target *Target, configTargets []string) jsonedit.Object {
	buildArguments := func(strategy string, isDynamic bool) jsonedit.Object {
		arguments := jsonedit.Object{"num_bits": target.Code.Bits(), "type": "float", "symmetric": !target.HasZeroPoints(), "strategy": strategy, "dynamic": isDynamic}
		if target.Code == quant.Int8 || target.Code == quant.Int4 {
			arguments["type"] = "int"
		}
		switch strategy {
		case "block":
			arguments["block_structure"] = []int{target.Block.Rows, target.Block.Cols}
		case "group", "tensor_group":
			arguments["group_size"] = target.Block.Cols
		}
		if g.scaleDType != "" {
			arguments["scale_dtype"] = g.scaleDType
		}
		return arguments
	}
	var inputs jsonedit.Object
	if g.activationStrategy != "" {
		inputs = buildArguments(g.activationStrategy, true)
	}
	return jsonedit.Object{
		"targets": configTargets, "format": g.format,
		"weights": buildArguments(g.strategy, false), "input_activations": inputs, "output_activations": nil,
	}
}
