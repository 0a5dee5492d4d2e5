package main

import (
	"errors"
	"os"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"qfs/internal/app"
	"qfs/internal/report"
)

// listGivenFlags returns the flags of the command line in order. It parses them again,
// because a pflag.Value does not always retain its text.
func listGivenFlags(cmd *cobra.Command) (givenFlags []report.Flag, err error) {
	parser := pflag.NewFlagSet(cmd.Name(), pflag.ContinueOnError)
	parser.AddFlagSet(cmd.Flags())
	err = parser.ParseAll(os.Args[1:], func(flag *pflag.Flag, value string) error {
		givenFlags = append(givenFlags, report.Flag{Name: flag.Name, Value: value, IsBoolean: flag.NoOptDefVal == "true"})
		return nil
	})
	return givenFlags, err
}

func filterFlags(flags []report.Flag, names ...string) []report.Flag {
	return slices.DeleteFunc(slices.Clone(flags), func(flag report.Flag) bool { return !slices.Contains(names, flag.Name) })
}

func parseViewFlags(flags ...report.Flag) (*app.ViewSelection, error) {
	cmd, selection := new(cobra.Command), new(app.ViewSelection)
	addViewFlags(cmd, selection)
	var err error
	for _, flag := range flags {
		err = errors.Join(err, cmd.Flags().Set(flag.Name, flag.Value))
	}
	return selection, err
}

// addCommandLines sets the Adjustments and RerunFlags of each comparison. It suggests
// only flags from which it has built a view, which reads no weights.
func addCommandLines(cmd *cobra.Command, selection *app.ViewSelection, comparisons []report.Comparison) error {
	givenFlags, err := listGivenFlags(cmd)
	if err != nil {
		return err
	}
	for index := range comparisons {
		c := &comparisons[index]
		// --like rejects a reference that needs calibration data.
		selectors := []report.Flag{{Name: "like", Value: c.B}, {Name: "view", Value: app.FindClosestView(*c)}}
		adjustments := filterFlags(givenFlags, viewFlagNames...)
		if selection.CountViews() > 0 {
			selectors = []report.Flag{getViewSelector(selection, index)}
			adjustments = filterAdjustments(adjustments, selection, index, c.UsesImatrix)
			c.Adjustments = adjustments
		}
		if len(c.KeepPatterns) == 0 {
			continue
		}
		for _, selector := range selectors {
			viewFlags := append([]report.Flag{selector}, adjustments...)
			rerun, err := parseViewFlags(slices.Concat(viewFlags, c.ListKeepFlags())...)
			if err == nil && app.CanBuildViews(cmd.Context(), c.A, rerun) {
				c.RerunFlags = slices.Concat(viewFlags, filterFlags(givenFlags, "max-error"))
				break
			}
		}
	}
	return nil
}

// getViewSelector returns the --like or --view flag of the view at index.
func getViewSelector(selection *app.ViewSelection, index int) report.Flag {
	if selection.Like != "" {
		if index == 0 {
			return report.Flag{Name: "like", Value: selection.Like}
		}
		index--
	}
	return report.Flag{Name: "view", Value: selection.Names[index]}
}

// filterAdjustments returns the flags that adjust the view at index. With several views, a
// flag can apply to only some of them.
func filterAdjustments(viewFlags []report.Flag, selection *app.ViewSelection, index int, usesImatrix bool) []report.Flag {
	return slices.DeleteFunc(slices.Clone(viewFlags), func(flag report.Flag) bool {
		switch flag.Name {
		case "view", "like":
			return true
		case "imatrix":
			return !usesImatrix
		}
		parsed, err := parseViewFlags(flag)
		return err != nil || !selection.AcceptsAdjustments(index, parsed.Adjustments)
	})
}
