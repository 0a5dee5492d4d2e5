package main

import (
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"qfs/internal/app"
	"qfs/internal/termsafe"
	"qfs/internal/units"
)

func newRunCommand() *cobra.Command {
	var options app.MountOptions
	var prefetch bool
	cmd := &cobra.Command{
		Use:   "run SOURCE --view V -- COMMAND [ARGUMENT]...",
		Short: "Mount a view for the duration of a command",
		Long: `Mount a view in a temporary directory, run a command, and unmount. Every {} in the
command's arguments is replaced with the view's path, which is also in $QFS_VIEW:
a directory, or the file of a GGUF view. A {} that follows a JSON key, as in
{"a":{}}, is not replaced.

The path is the same at every start, and ends in MODEL-VIEW. Where FUSE is unavailable,
as in most containers, the view is exported instead, and removed afterwards.

Signals are forwarded to the command, and qfs exits with its exit code.`,
		Example: "  qfs run ./Qwen3-0.6B --view fp8-dynamic -- vllm serve {}",
		Args: func(cmd *cobra.Command, args []string) error {
			if cmd.ArgsLenAtDash() != 1 || len(args) < 2 {
				return errors.New("expected one source, then -- and a command: qfs run SOURCE --view V -- COMMAND {}")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			if prefetch {
				options.PrefetchView = app.FirstView
			}
			return runWithView(cmd, &options, args[0], args[1:])
		},
	}
	addMountFlags(cmd, &options)
	cmd.Flags().BoolVar(&prefetch, "prefetch", true, "convert the view into the page cache while the command starts; disable with --prefetch=false")
	return cmd
}

func runWithView(cmd *cobra.Command, options *app.MountOptions, location string, commandLine []string) error {
	if err := options.Selection.CheckSingleView(); err != nil {
		return err
	}
	command, err := app.NewCommand(commandLine[0], commandLine[1:])
	if err != nil {
		return err
	}
	printer := &runPrinter{stderr: cmd.ErrOrStderr()}
	return wrapExitCode(app.RunCommand(cmd.Context(), location, options, command, printer, newErrorLog(cmd)))
}

// runPrinter implements [app.RunReporter]. Stdout belongs to the command.
type runPrinter struct {
	progressBar
	stderr io.Writer
}

func (p *runPrinter) ReportSource(mount *app.Mount) { printMountWarnings(p.stderr, mount) }

func (p *runPrinter) ReportMountFailure(mountErr error) {
	fmt.Fprintln(p.stderr, "qfs: FUSE is unavailable:", formatSingleLine(mountErr.Error()))
}

func (p *runPrinter) ReportExportStart(directory string, sizeBytes int64) {
	fmt.Fprintf(p.stderr, "qfs: exporting %s to %s instead of mounting; it is removed when the command exits\n",
		units.FormatSize(sizeBytes), termsafe.Escape(directory))
}

func (p *runPrinter) ReportExportEnd() { p.clear() }
