package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"qfs/internal/app"
	"qfs/internal/report"
)

type diffFlags struct {
	selection app.ViewSelection
	asJSON    bool
	htmlPath  string
	maxError  float64
	topCount  int
}

func newDiffCommand() *cobra.Command {
	var flags diffFlags
	cmd := &cobra.Command{
		Use:   "diff A [B]",
		Short: "Show the quantization error of each tensor",
		Long: `Compare the decoded values of checkpoint B, or of views of A, with those of A.
With several views, the output ends with a table of their sizes and errors.

The exit code is 0 if the values are equal or every tensor is within
--max-error, 1 if not, and 2 on an error.`,
		Example: `  qfs diff original/ quantized/
  qfs diff model/ --view fp8-block128 --max-error 0.04
  qfs diff model/ --view gguf-q4_k_m
  qfs diff model/ --view int4 --view nvfp4 --html report.html`,
		Args: cobra.RangeArgs(1, 2),
		RunE: func(cmd *cobra.Command, args []string) error { return runDiff(cmd, &flags, args) },
	}
	addViewFlags(cmd, &flags.selection)
	cmd.Flags().BoolVar(&flags.asJSON, "json", false, "print the metrics of every tensor as JSON")
	cmd.Flags().StringVar(&flags.htmlPath, "html", "", "also write a self-contained HTML report to `FILE`")
	cmd.Flags().Float64Var(&flags.maxError, "max-error", 0, "exit 0 if no tensor's relative error exceeds `X`")
	cmd.Flags().IntVar(&flags.topCount, "top", 10, "list the `N` tensors with the largest error")
	return cmd
}

func runDiff(cmd *cobra.Command, flags *diffFlags, locations []string) error {
	if err := validateDiffFlags(cmd, flags, locations); err != nil {
		return err
	}
	comparisons, err := computeComparisons(cmd.Context(), flags, locations)
	if err != nil {
		return err
	}
	if flags.htmlPath != "" || !flags.asJSON {
		if err := addCommandLines(cmd, &flags.selection, comparisons); err != nil {
			return err
		}
	}
	if flags.htmlPath != "" {
		err = app.WriteHTMLReport(flags.htmlPath, comparisons)
	}
	if flags.asJSON {
		err = errors.Join(err, report.WriteJSON(cmd.OutOrStdout(), comparisons))
	} else {
		err = errors.Join(err, report.WriteText(cmd.OutOrStdout(), comparisons, flags.topCount))
	}
	if err == nil && slices.ContainsFunc(comparisons, func(c report.Comparison) bool { return !c.Passes() }) {
		return exitCodeError(exitMismatch)
	}
	return err
}

func validateDiffFlags(cmd *cobra.Command, flags *diffFlags, locations []string) error {
	isSet := cmd.Flags().Changed
	switch {
	case len(locations) == 1 && flags.selection.CountViews() == 0:
		return errors.New("nothing to compare with; specify a second checkpoint, or a view with --view")
	case len(locations) == 2 && slices.ContainsFunc(viewFlagNames, func(name string) bool { return name != "imatrix" && name != "lora" && isSet(name) }):
		return errors.New("a view is compared with its own source; specify a second checkpoint or view flags, not both")
	case !(flags.maxError >= 0):
		return fmt.Errorf("--max-error %g: must be 0 or more", flags.maxError)
	case flags.topCount < 0:
		return fmt.Errorf("--top %d: must be 0 or more", flags.topCount)
	case isSet("html"):
		if err := app.CheckHTMLReportPath(flags.htmlPath, locations, &flags.selection); err != nil {
			return fmt.Errorf("--html %s: %w", flags.htmlPath, err)
		}
	}
	return nil
}

func computeComparisons(ctx context.Context, flags *diffFlags, locations []string) ([]report.Comparison, error) {
	bar := new(progressBar)
	defer bar.clear()
	options := app.DiffOptions{MaxError: flags.maxError, Progress: bar, Imatrix: flags.selection.Adjustments.Imatrix, LoRA: flags.selection.Adjustments.LoRA}
	if len(locations) == 2 {
		return app.DiffCheckpoints(ctx, locations[0], locations[1], options)
	}
	return app.DiffViews(ctx, locations[0], &flags.selection, options)
}
