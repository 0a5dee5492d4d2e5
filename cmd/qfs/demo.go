package main

import (
	"fmt"
	"io"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"qfs/internal/app"
	"qfs/internal/units"
	"qfs/views"
)

const demoRowFormat = "%-13s %8s %10s %8s %11s\n"

func newDemoCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "demo",
		Short: "Generate a small checkpoint, mount it and read every view",
		Long: `Generate a small mixture-of-experts checkpoint in a temporary directory, mount it,
read every view, and remove the directory. Without FUSE, the views are exported instead.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			printer := &demoPrinter{stdout: cmd.OutOrStdout(), stderr: cmd.ErrOrStderr()}
			if err := app.RunDemo(cmd.Context(), printer, newErrorLog(cmd)); err != nil {
				return err
			}
			fmt.Fprint(cmd.OutOrStdout(), `
Cleaned up. To use your own checkpoint:
  qfs plan MODEL
  qfs mount MODEL MOUNTPOINT
  qfs export MODEL OUTDIR --view fp8-dynamic
`)
			return nil
		},
	}
}

// demoPrinter implements [app.DemoReporter].
type demoPrinter struct {
	stdout, stderr io.Writer
	sourceBytes    int64
}

func (p *demoPrinter) ReportCheckpoint(directory string, tensorCount int, sizeBytes int64) {
	p.sourceBytes = sizeBytes
	fmt.Fprintf(p.stdout, "Generated a BF16 mixture of experts, %s and %s, in %s\n",
		english.Plural(tensorCount, "tensor", ""), units.FormatSize(sizeBytes), directory)
}

func (p *demoPrinter) ReportMount(mountpoint string) {
	fmt.Fprintf(p.stdout, "Mounted it at %s\nEach view is converted as it is read, and uses no disk space.\n", mountpoint)
	p.printTableHeader()
}

func (p *demoPrinter) ReportExportFallback(mountErr error) {
	fmt.Fprintln(p.stderr, "cannot mount:", mountErr)
	fmt.Fprintln(p.stdout, "Exporting each view instead of mounting it; the bytes are identical.")
	p.printTableHeader()
}

func (p *demoPrinter) printTableHeader() {
	fmt.Fprintf(p.stdout, "\n"+demoRowFormat, "view", "size", "of source", "time", "speed")
}

func (p *demoPrinter) ReportView(view *views.View, elapsed time.Duration) {
	fmt.Fprintf(p.stdout, demoRowFormat, view.Name(), units.FormatSize(view.Size()),
		fmt.Sprintf("%.0f%%", 100*float64(view.Size())/float64(p.sourceBytes)),
		fmt.Sprintf("%d ms", elapsed.Milliseconds()),
		units.FormatSize(int64(float64(view.Size())/elapsed.Seconds()))+"/s")
}
