package main

import (
	"fmt"
	"io"
	"strings"

	"qfs/internal/app"
	"qfs/internal/termsafe"
	"qfs/views"
)

func printMountWarnings(out io.Writer, mount *app.Mount) {
	if restriction := mount.AccessRestriction; restriction != nil {
		permissions := restriction.Permissions
		fmt.Fprintf(out, "--allow-other: not every user can read %s, so the mount has mode %04o, user %d and group %d\n",
			termsafe.Escape(restriction.Path), permissions.Mode, permissions.UID, permissions.GID)
	}
	for _, skipped := range mount.SkippedViews {
		fmt.Fprintln(out, "skipped view", formatSingleLine(skipped.Name+": "+skipped.Reason))
	}
	for _, view := range mount.Views {
		printViewNotes(out, view)
	}
	printExcludedFiles(out, mount.Views...)
}

func printViewNotes(out io.Writer, view *views.View) {
	for _, note := range view.Notes() {
		fmt.Fprintf(out, "%s: %s\n", view.Name(), termsafe.Escape(note))
	}
}

// formatSingleLine joins the lines of message and escapes control characters.
func formatSingleLine(message string) string {
	return termsafe.Escape(strings.ReplaceAll(message, "\n", "; "))
}
