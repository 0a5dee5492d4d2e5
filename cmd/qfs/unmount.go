package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"qfs/internal/app"
	"qfs/internal/termsafe"
)

func newUnmountCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "unmount MOUNTPOINT",
		Aliases: []string{"umount"},
		Short:   "Unmount a qfs mount",
		Long: `Unmount a qfs mount, including a stale one whose server was killed. Open files
remain readable until they are closed.`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			busy, err := app.Unmount(args[0])
			if busy {
				fmt.Fprintf(cmd.ErrOrStderr(), "%s: unmounted, but still in use; its server exits when its files are closed\n", termsafe.Escape(args[0]))
			}
			return err
		},
	}
}
