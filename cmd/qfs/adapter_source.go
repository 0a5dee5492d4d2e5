package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"qfs/internal/app"
	"qfs/internal/termsafe"
)

// suggestMergeCommand adds the corrected command line to the error for an adapter as SOURCE.
func suggestMergeCommand(err error, args []string) error {
	adapter, ok := errors.AsType[*app.AdapterSourceError](err)
	if !ok || !slices.Contains(args, adapter.Location) {
		return err
	}
	index := slices.Index(args, adapter.Location)
	args = slices.Replace(slices.Clone(args), index, index+1, adapter.BaseLocation)
	// After "--", a flag would be an operand.
	flagIndex := slices.Index(args, "--")
	if flagIndex < 0 {
		flagIndex = len(args)
	}
	words := slices.Concat([]string{"qfs"}, args[:flagIndex], []string{"--lora", adapter.Location}, args[flagIndex:])
	for i, word := range words {
		if word != "{}" {
			words[i] = termsafe.QuoteForShell(word)
		}
	}
	return fmt.Errorf("%w:\n%s", err, strings.Join(words, " "))
}
