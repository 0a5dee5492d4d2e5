package main

import (
	"fmt"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"qfs/internal/app"
	"qfs/views"
)

// viewFlagNames lists the flags that addViewFlags defines.
var viewFlagNames = []string{"view", "like", "lora", "keep", "only", "block", "scale", "search", "tp", "include", "exclude", "split-size", "max-size", "imatrix"}

func init() { cobra.AddTemplateFunc("formatBuiltinViews", formatBuiltinViews) }

// formatBuiltinViews is called only to print help, because it parses every recipe.
func formatBuiltinViews() (string, error) {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\nViews:")
	for _, name := range views.BuiltinViews() {
		recipe, err := views.LoadRecipe(name)
		if err != nil {
			return "", err
		}
		fmt.Fprintf(table, "  %s\t%s\n", name, recipe.Description)
	}
	err := table.Flush()
	return text.String(), err
}

// addViewFlags defines the flags that select and adjust views.
func addViewFlags(cmd *cobra.Command, selection *app.ViewSelection) {
	flags, adjustments := cmd.Flags(), &selection.Adjustments
	flags.StringArrayVar(&selection.Names, "view", nil, "a built-in `view`, as listed below, or a recipe file")
	cmd.SetUsageTemplate(cmd.UsageTemplate() + "{{formatBuiltinViews}}")
	flags.StringVar(&selection.Like, "like", "", "encode each module as this reference `checkpoint` does")
	flags.StringArrayVar(&adjustments.LoRA, "lora", nil, "merge the PEFT adapter `ADAPTER[:SCALE]`, a directory or hf:// name, into the source")
	flags.StringArrayVar(&adjustments.Keep, "keep", nil, "do not quantize the modules that match this `glob`")
	flags.StringArrayVar(&adjustments.Only, "only", nil, "convert only the modules that match this `glob`, and copy the others unchanged")
	flags.StringVar(&adjustments.Block, "block", "", "set the view's block size to `RxC`, such as 1x64")
	flags.StringVar(&adjustments.Scale, "scale", "", "the scale `type`: f32, bf16 or pow2")
	flags.BoolFunc("search", "search for the best scales in int4 and nvfp4 (the default); --search=false gives plain rounding, without zero points", func(text string) error {
		search, err := strconv.ParseBool(text)
		adjustments.Search = &search
		return err
	})
	flags.IntVar(&adjustments.TP, "tp", 0, "convert only shapes that are divisible among `N` tensor-parallel ranks")
	flags.StringArrayVar(&adjustments.Include, "include", nil, "add the source's files that match this `glob` to the view")
	flags.StringArrayVar(&adjustments.Exclude, "exclude", nil, "omit the side files that match this `glob` from the view")
	flags.StringVar(&adjustments.MaxSize, "max-size", "", "give higher precision to the modules that gain most, up to a view of this `SIZE`, such as 120MB")
	flags.StringVar(&adjustments.SplitSize, "split-size", "", "split a GGUF view into files of at most `SIZE`, such as 48GB")
	flags.StringVar(&adjustments.Imatrix, "imatrix", "", "calibrate int4, nvfp4, mxfp4 and GGUF types of 4 to 6 bits with this `FILE` from llama-imatrix")
	// Both calls fail only for an undefined flag.
	_ = cmd.RegisterFlagCompletionFunc("view", cobra.FixedCompletions(views.BuiltinViews(), cobra.ShellCompDirectiveDefault))
	_ = cmd.RegisterFlagCompletionFunc("scale", cobra.FixedCompletions([]string{"f32", "bf16", "pow2"}, cobra.ShellCompDirectiveNoFileComp))
}

// addMountFlags defines the flags that mount and run share.
func addMountFlags(cmd *cobra.Command, options *app.MountOptions) {
	addViewFlags(cmd, &options.Selection)
	cmd.Flags().StringVar(&options.CacheSize, "cache-size", "", "cache up to `SIZE` of converted tiles (default 512MiB, and at most a quarter of the cgroup memory limit)")
	cmd.Flags().BoolVar(&options.AllowOther, "allow-other", false, "allow other users to read the mount, if they can read the source")
}
