package checkpoint

import (
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"qfs/internal/filenames"
)

// maxNumberedShards bounds the missing shards that one file name can imply.
const maxNumberedShards = 2000

var (
	numberedShardPattern = regexp.MustCompile(`^(.*-)(\d{1,6})(-of-(\d{1,6})(?:\.\w+)?\.safetensors)$`)
	// standardShardPattern matches the shards that transformers and diffusers write.
	standardShardPattern = regexp.MustCompile(`^(diffusion_pytorch_)?model(-\d+-of-\d+)?\.safetensors$`)
	// singleShardNames are loaded without an index.
	singleShardNames = []string{filenames.SingleShard, "diffusion_pytorch_" + filenames.SingleShard}
)

// listTopLevelFiles returns the sorted names of the files in the root of tree.
func listTopLevelFiles(tree fs.FS) ([]string, error) {
	entries, err := fs.ReadDir(tree, ".")
	var names []string
	for _, entry := range entries {
		if !entry.IsDir() {
			names = append(names, entry.Name())
		}
	}
	return names, err
}

func containsSorted(sortedNames []string, name string) bool {
	_, isPresent := slices.BinarySearch(sortedNames, name)
	return isPresent
}

func isFile(tree fs.FS, name string) bool {
	info, err := fs.Stat(tree, name)
	return err == nil && !info.IsDir()
}

// preferNames returns the names that satisfy isPreferred, or all names if none does.
func preferNames(names []string, isPreferred func(string) bool) []string {
	if !slices.ContainsFunc(names, isPreferred) {
		return names
	}
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !isPreferred(name) })
}

func getVariant(name string) string {
	_, variant := filenames.SplitVariant(name)
	return variant
}

func removeVariant(name string) string {
	plainName, _ := filenames.SplitVariant(name)
	return plainName
}

// listWeightCandidates returns the shards and indexes that can be the model's own:
// those of one variant, and an adapter or a trainer's file only if there is no other.
func listWeightCandidates(names []string) []string {
	candidates := slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		// Dotfiles include macOS's ._ metadata files.
		return !filenames.IsSafetensors(name) && !filenames.IsIndex(name) || strings.HasPrefix(name, ".")
	})
	candidates = preferNames(candidates, func(name string) bool { return !filenames.IsAdapter(name) })
	candidates = preferNames(candidates, func(name string) bool { return !filenames.IsPrivateFile(name) })
	if len(candidates) == 0 {
		return nil
	}
	mainNames := preferNames(candidates, filenames.IsMainWeights)
	for _, variant := range []string{"", "fp32", "bf16", "fp16"} {
		mainNames = preferNames(mainNames, func(name string) bool { return getVariant(name) == variant })
	}
	return preferNames(candidates, func(name string) bool { return getVariant(name) == getVariant(mainNames[0]) })
}

// chooseIndex returns the name of the index that loaders would use, or "".
func chooseIndex(candidates []string) string {
	indexNames := slices.DeleteFunc(slices.Clone(candidates), func(name string) bool { return !filenames.IsIndex(name) })
	for _, singleShardName := range singleShardNames {
		if i := slices.IndexFunc(indexNames, func(name string) bool { return removeVariant(name) == singleShardName+".index.json" }); i >= 0 {
			return indexNames[i]
		}
		if slices.ContainsFunc(candidates, func(name string) bool { return removeVariant(name) == singleShardName }) {
			return ""
		}
	}
	if len(indexNames) == 0 {
		return ""
	}
	return preferNames(indexNames, filenames.IsMainWeights)[0]
}

// listUnindexedShards returns the shards of a checkpoint without an index,
// including missing ones that the numbering implies.
func listUnindexedShards(candidates []string) []string {
	shards := slices.DeleteFunc(slices.Clone(candidates), filenames.IsIndex)
	shards = preferNames(shards, func(name string) bool { return !strings.HasPrefix(name, "consolidated") })
	shards = preferNames(shards, func(name string) bool { return standardShardPattern.MatchString(removeVariant(name)) })
	shards = preferNames(shards, func(name string) bool { return slices.Contains(singleShardNames, removeVariant(name)) })
	seenSeries := map[string]bool{}
	for _, name := range shards {
		match := numberedShardPattern.FindStringSubmatch(name)
		if match == nil || seenSeries[match[1]+match[3]] {
			continue
		}
		// The first name of a series shows whether numbering starts at 0 or 1.
		seenSeries[match[1]+match[3]] = true
		firstNumber, _ := strconv.Atoi(match[2])
		shardCount, _ := strconv.Atoi(match[4])
		for number := range min(shardCount, maxNumberedShards) {
			shards = append(shards, fmt.Sprintf("%s%0*d%s", match[1], len(match[2]), number+min(firstNumber, 1), match[3]))
		}
	}
	slices.Sort(shards)
	return slices.Compact(shards)
}
