package main

import (
	"log"
	"log/slog"

	"github.com/spf13/cobra"

	"qfs/internal/logging"
)

// addVerboseFlag defines --verbose, which adds a debug logger to the context of
// every subcommand.
func addVerboseFlag(root *cobra.Command) {
	verbose := root.PersistentFlags().Bool("verbose", false, "write debug logs to stderr, or to the log file of a background mount")
	root.PersistentPreRun = func(cmd *cobra.Command, _ []string) {
		if !*verbose {
			return
		}
		// TextHandler quotes control characters, so values need no termsafe.Escape.
		logger := slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{Level: slog.LevelDebug}))
		logger.Debug("starting qfs", "version", getVersion(), "command", cmd.Name())
		cmd.SetContext(logging.NewContext(cmd.Context(), logger))
	}
}

// newErrorLog returns the error log of a temporary mount.
func newErrorLog(cmd *cobra.Command) *log.Logger { return log.New(cmd.ErrOrStderr(), "qfs: ", 0) }
