package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"qfs/internal/app"
	"qfs/internal/daemon"
	"qfs/internal/logging"
	"qfs/internal/termsafe"
	"qfs/internal/units"
	"qfs/views"
)

type mountFlags struct {
	options    app.MountOptions
	background bool
	logPath    string
}

func newMountCommand() *cobra.Command {
	var flags mountFlags
	cmd := &cobra.Command{
		Use:   "mount SOURCE MOUNTPOINT",
		Short: "Mount a checkpoint in other precisions, one directory per view",
		Long: `Mount a checkpoint in other precisions, one directory per view. Weights are
converted as they are read. --view is repeatable. Without it, the default views are
mounted: those from bf16 to nvfp4 in the list below that suit the source.

Ctrl-C, SIGTERM or "qfs unmount" unmounts it. Open files remain readable until
they are closed or a second signal arrives.`,
		Example: `  qfs mount ./Qwen3-0.6B /tmp/qwen
  qfs mount ./Qwen3-0.6B /tmp/qwen --view fp8-block128 --background`,
		Args: cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error { return runMount(cmd, &flags, args[0], args[1]) },
	}
	addMountFlags(cmd, &flags.options)
	cmd.Flags().StringVar(&flags.options.PrefetchView, "prefetch", "", "convert `VIEW` into the page cache now, ahead of its readers")
	cmd.Flags().BoolVar(&flags.background, "background", false, "return once the mount is ready, and serve it in the background")
	cmd.Flags().StringVar(&flags.logPath, "log", "", "with --background, append the log to `FILE` (default ~/.cache/qfs/mount.log)")
	return cmd
}

func runMount(cmd *cobra.Command, flags *mountFlags, location, mountpoint string) error {
	switch {
	case !flags.background && flags.logPath != "":
		return errors.New("--log requires --background; a foreground mount logs to stderr")
	case flags.options.PrefetchView == app.FirstView:
		return fmt.Errorf("--prefetch %s: expected the name of a view, such as fp8-block128", app.FirstView)
	case !flags.background:
		return serveMount(cmd, &flags.options, location, mountpoint, daemon.NotifySystemd)
	case !daemon.IsChild():
		return wrapExitCode(daemon.Start(cmd.OutOrStdout(), cmd.ErrOrStderr()))
	}
	child, err := daemon.NewChild(flags.logPath)
	if err != nil {
		return err
	}
	return serveMount(cmd, &flags.options, location, mountpoint, func() error {
		fmt.Fprintf(cmd.ErrOrStderr(), "serving in the background as process %d; logging to %s\n", os.Getpid(), termsafe.Escape(child.LogPath()))
		return child.NotifyReady()
	})
}

// serveMount mounts, calls notifyReady, and returns after the unmount.
func serveMount(cmd *cobra.Command, options *app.MountOptions, location, mountpoint string, notifyReady func() error) error {
	absoluteMountpoint, err := filepath.Abs(mountpoint)
	if err != nil {
		return err
	}
	// Background mounts share a log file, so each line includes the mountpoint.
	errorLog := log.New(cmd.ErrOrStderr(), "qfs: "+termsafe.Escape(absoluteMountpoint)+": ", log.LstdFlags|log.Lmsgprefix)
	ctx := logging.NewContext(cmd.Context(), logging.FromContext(cmd.Context()).With("mountpoint", absoluteMountpoint))
	mount, err := app.PrepareMount(ctx, location, options, errorLog)
	if err != nil {
		return err
	}
	defer mount.Close()
	printMountWarnings(cmd.ErrOrStderr(), mount)
	return mount.Serve(mountpoint, func() error {
		printViewPaths(cmd.OutOrStdout(), mountpoint, mount.Views)
		return notifyReady()
	})
}

// printViewPaths uses a single write, so a script that waits for the first line receives all lines.
func printViewPaths(out io.Writer, mountpoint string, mountedViews []*views.View) {
	var buffer bytes.Buffer
	table := tabwriter.NewWriter(&buffer, 0, 0, 2, ' ', 0)
	for _, view := range mountedViews {
		fmt.Fprintf(table, "%s\t%s\n", filepath.Join(mountpoint, view.Name()), units.FormatSize(view.Size()))
	}
	_ = table.Flush()
	_, _ = buffer.WriteTo(out)
}
