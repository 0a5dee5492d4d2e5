package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"qfs/internal/app"
	"qfs/internal/termsafe"
	"qfs/internal/units"
	"qfs/views"
)

func newPlanCommand() *cobra.Command {
	var selection app.ViewSelection
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "plan SOURCE",
		Short: "Compare the views' sizes and loaders, or show what one converts",
		Long: `List the size and the loaders of each default view and each GGUF view, or the reason
that the source has no such view. With --view, which is repeatable, also show what
happens to each module. No weights are read, apart from a sample for --max-size.`,
		Example: `  qfs plan ./model
  qfs plan ./model --max-size 120MB
  qfs plan hf://org/repo --view nvfp4 --tp 8 --json`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			result, err := app.PlanViews(cmd.Context(), args[0], &selection)
			if err != nil {
				return err
			}
			if asJSON {
				encoder := json.NewEncoder(cmd.OutOrStdout())
				encoder.SetIndent("", "  ")
				return encoder.Encode(result)
			}
			return printPlan(cmd.OutOrStdout(), result, selection.CountViews() > 0)
		},
	}
	addViewFlags(cmd, &selection)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the result as JSON")
	return cmd
}

func printPlan(out io.Writer, result app.PlanResult, showsDetails bool) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	reports := result.Views
	if result.GGUF != nil {
		reports = slices.Concat(reports, result.GGUF.Views)
	}
	printViewTable(table, reports)
	if showsDetails {
		for _, report := range reports {
			printReport(table, report)
		}
	} else {
		fmt.Fprintln(table, "Add --view NAME for the caveats (*) and notes of a view, and the modules that it converts.")
	}
	if result.GGUF != nil && result.GGUF.Reason != "" {
		fmt.Fprintf(table, "No GGUF views: %s\n", formatSingleLine(result.GGUF.Reason))
	}
	for _, skipped := range result.SkippedViews {
		fmt.Fprintf(table, "Skipped view %s: %s\n", skipped.Name, formatSingleLine(skipped.Reason))
	}
	getName, getExcluded := func(r views.Report) string { return r.View }, func(r views.Report) []string { return r.Hidden }
	for _, group := range groupExcludedFiles(result.Views, getName, getExcluded) {
		if len(group.names) > 0 {
			fmt.Fprintf(table, "Excluded files%s: %s\n", group.qualifier, termsafe.Escape(strings.Join(group.names, ", ")))
		}
	}
	return table.Flush()
}

func printViewTable(out io.Writer, reports []views.Report) {
	fmt.Fprintln(out, "view\tsize\tbits/weight\tconverted\tloads in")
	for _, report := range reports {
		var loaders []string
		for _, loader := range report.Loaders {
			if name, _, hasCaveat := strings.Cut(loader, " ("); hasCaveat {
				loader = name + "*"
			}
			loaders = append(loaders, termsafe.Escape(loader))
		}
		fmt.Fprintf(out, "%s\t%7s\t%11.2f\t%8.1f%%\t%s\n", report.View, units.FormatSize(report.Size),
			report.BitsPerWeight, 100*report.ShareConverted, cmp.Or(strings.Join(loaders, ", "), "no known loader"))
	}
	fmt.Fprintln(out)
}

func printReport(out io.Writer, report views.Report) {
	fmt.Fprintf(out, "%s: %s, %.1f%% of weights converted, %d of %s rewritten\n", report.View,
		units.FormatSize(report.Size), 100*report.ShareConverted, report.ShardsRewritten, english.Plural(report.Shards, "shard", ""))
	for _, loader := range report.Loaders {
		fmt.Fprintf(out, "  Loads in %s\n", termsafe.Escape(loader))
	}
	for _, loader := range report.RejectingLoaders {
		fmt.Fprintf(out, "  Does not load in %s\n", termsafe.Escape(loader))
	}
	for _, converts := range []bool{true, false} {
		var previous views.Treatment
		for _, modules := range report.Modules {
			if modules.Converts != converts {
				continue
			}
			if modules.Treatment != previous {
				fmt.Fprintf(out, "  %s\n", formatTreatment(modules.Treatment))
			}
			previous = modules.Treatment
			fmt.Fprintf(out, "    %s\t%s %s\n", termsafe.Escape(modules.Pattern),
				humanize.Comma(modules.Weights), english.PluralWord(int(modules.Weights), "weight", ""))
		}
	}
	if report.Imatrix != nil && len(report.Imatrix.FoldedInto) > 0 {
		fmt.Fprintln(out, "  Folds column scales into")
		for _, pattern := range report.Imatrix.FoldedInto {
			fmt.Fprintf(out, "    %s\n", termsafe.Escape(pattern))
		}
	}
	for _, note := range report.Notes {
		fmt.Fprintf(out, "  Note: %s\n", termsafe.Escape(note))
	}
	if report.Recipe != "" {
		fmt.Fprintln(out, "  The chosen mix, as a recipe:")
		for line := range strings.Lines(report.Recipe) {
			fmt.Fprintf(out, "    %s\n", termsafe.Escape(strings.TrimSuffix(line, "\n")))
		}
	}
	fmt.Fprintln(out)
}

func formatTreatment(t views.Treatment) string {
	text := "Stays " + t.From
	if t.Converts {
		text = "Converts from " + t.From + " to " + t.To
	} else if t.To == "" {
		text = "Omits " + t.From
	}
	if t.Reason != "" {
		text += " (" + t.Reason + ")"
	}
	return text
}
