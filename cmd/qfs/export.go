package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"qfs/internal/app"
	"qfs/internal/export"
	"qfs/internal/termsafe"
	"qfs/internal/units"
)

const maxLinesPerProblem = 5

type exportFlags struct {
	selection       app.ViewSelection
	part            export.Part
	check, hardlink bool
}

func newExportCommand() *cobra.Command {
	var flags exportFlags
	cmd := &cobra.Command{
		Use:   "export SOURCE OUTDIR --view V",
		Short: "Write a view to a directory",
		Long: `Write the same bytes that a mount serves, without FUSE.

OUTDIR must be new, empty, or the output of the same export. config.json is written
last. After a kill, a full disk or a power failure, the same command resumes with
the first unfinished shard; for a large GGUF view, set --split-size.`,
		Example: `  qfs export ./model ./model-fp8 --view fp8-dynamic
  qfs export ./model ./model-fp8 --view fp8-dynamic --check
  qfs export hf://org/repo ./out --view gguf-q4_k_m --split-size 48GB
  qfs export /shared/model /shared/model-fp8 --view fp8-block128 --part 0/8`,
		Args: cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			return app.RunResumable(cmd.Context(), func(ctx context.Context) error {
				return runExport(ctx, cmd, &flags, args[0], args[1])
			})
		},
	}
	addViewFlags(cmd, &flags.selection)
	cmd.Flags().Var(&flags.part, "part", "write only part I of N of the shards (I starts at 0); the last part to finish completes OUTDIR")
	cmd.Flags().BoolVar(&flags.check, "check", false, "compare OUTDIR with the view without writing, and exit 1 if they differ")
	cmd.Flags().BoolVar(&flags.hardlink, "hardlink", false, "hard-link the shards that the view does not modify")
	cmd.MarkFlagsMutuallyExclusive("check", "hardlink")
	return cmd
}

func runExport(ctx context.Context, cmd *cobra.Command, flags *exportFlags, location, directory string) error {
	startTime := time.Now()
	exporter, err := app.OpenExporter(ctx, location, &flags.selection)
	if err != nil {
		return err
	}
	defer exporter.Close()
	if flags.check {
		return runExportCheck(ctx, cmd, exporter, directory, flags.part)
	}
	printViewNotes(cmd.ErrOrStderr(), exporter.View)
	printExcludedFiles(cmd.ErrOrStderr(), exporter.View)
	bar := new(progressBar)
	result, err := exporter.WriteDirectory(ctx, directory, export.Options{Part: flags.part, Hardlink: flags.hardlink, Progress: bar})
	bar.clear()
	if err != nil {
		return err
	}
	if result.LinkError != nil {
		fmt.Fprintln(cmd.ErrOrStderr(), "--hardlink: copied instead:", formatSingleLine(result.LinkError.Error()))
	}
	fmt.Fprintf(cmd.OutOrStdout(), "%s: %s (%s in %.1f s)\n",
		directory, formatExportStatus(exporter.View.Name(), flags.part, result), formatFileCounts(result), time.Since(startTime).Seconds())
	return nil
}

func formatExportStatus(viewName string, part export.Part, result export.Result) string {
	if result.MissingShards == 0 {
		return viewName + " is complete"
	}
	return fmt.Sprintf("part %s of %s is done, with %s remaining in other parts", &part, viewName, english.Plural(result.MissingShards, "shard", ""))
}

func formatFileCounts(result export.Result) string {
	var clauses []string
	addClause := func(verb string, fileCount int, byteCount int64) {
		if fileCount > 0 {
			clauses = append(clauses, fmt.Sprintf("%s %s, %s", verb, english.Plural(fileCount, "file", ""), units.FormatSize(byteCount)))
		}
	}
	addClause("kept", result.Resumed.Files, result.Resumed.Bytes)
	addClause("linked", result.Linked.Files, result.Linked.Bytes)
	addClause("cloned", result.Cloned.Files, result.Cloned.Bytes)
	addClause("wrote", result.Written.Files, result.Written.Bytes)
	if result.Linked.Files+result.Cloned.Files+result.Written.Files == 0 {
		clauses = append(clauses, "wrote nothing")
	}
	return strings.Join(clauses, "; ")
}

func runExportCheck(ctx context.Context, cmd *cobra.Command, exporter *app.Exporter, directory string, part export.Part) error {
	bar := new(progressBar)
	differences, err := exporter.CheckDirectory(ctx, directory, part, bar)
	bar.clear()
	if err != nil {
		return err
	}
	out, maxLines := cmd.OutOrStdout(), maxLinesPerProblem
	if isVerbose, _ := cmd.Flags().GetBool("verbose"); isVerbose {
		maxLines = len(differences)
	}
	for _, line := range export.SummarizeDifferences(differences, maxLines) {
		fmt.Fprintln(out, termsafe.Escape(line))
	}
	if len(differences) > 0 {
		return exitCodeError(exitMismatch)
	}
	if part.Count > 1 {
		directory = fmt.Sprintf("part %s of %s", &part, directory)
	}
	fmt.Fprintf(out, "%s equals %s\n", directory, exporter.View.Name())
	return nil
}
