// Command qfs presents an LLM checkpoint in other precisions, as a mount or a copy.
package main

import (
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"

	"qfs/fs"
	"qfs/internal/termsafe"
)

// version is set by release builds.
var version string

const (
	exitMismatch = 1
	exitFailure  = 2
)

// exitCodeError makes main exit with that code without printing a message.
type exitCodeError int

func (c exitCodeError) Error() string { return fmt.Sprintf("exit status %d", int(c)) }

// wrapExitCode returns a child process's nonzero exitCode as an error, or else err.
func wrapExitCode(exitCode int, err error) error {
	if exitCode != 0 {
		return exitCodeError(exitCode)
	}
	return err
}

func main() {
	fs.InitReadAheadHelper()
	root := newRootCommand()
	args := translateFstabArgs(os.Args[1:])
	root.SetArgs(args)
	err := suggestMergeCommand(root.Execute(), args)
	if code, ok := errors.AsType[exitCodeError](err); ok {
		os.Exit(int(code))
	}
	if err != nil {
		for line := range strings.Lines(err.Error()) {
			fmt.Fprintln(os.Stderr, "qfs:", termsafe.Escape(strings.TrimSpace(line)))
		}
		os.Exit(exitFailure)
	}
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "qfs",
		Short: "Show an LLM checkpoint in other precisions, converted as it is read",
		Long: `Show an LLM checkpoint in other precisions, converted as it is read.

SOURCE is a directory of safetensors, one .safetensors file, or hf://org/repo[@revision].
A view is the whole checkpoint in one encoding; "qfs plan SOURCE" lists them.`,
		Version:       getVersion(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see %s --help", err, cmd.CommandPath())
	})
	addVerboseFlag(root)
	root.AddCommand(
		newMountCommand(),
		newUnmountCommand(),
		newRunCommand(),
		newExportCommand(),
		newPlanCommand(),
		newDiffCommand(),
		newDemoCommand(),
	)
	return root
}

func getVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok && version == "" {
		return info.Main.Version
	}
	return version
}
