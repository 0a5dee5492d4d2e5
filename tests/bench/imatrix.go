//go:build linux

package main

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"

	"qfs/internal/checkpoint"
	"qfs/internal/ggufmodel"
	"qfs/internal/imatrix/imatrixtest"
)

const (
	// imatrixSuffix turns the name of an input into that of its importance matrix.
	imatrixSuffix   = "-imatrix"
	imatrixFileName = "imatrix.gguf"
)

// imatrixInputs are a mixture of experts and a dense model, whose MLP norms are folded too.
var imatrixInputs = []string{"moe", "dense"}

func (b *bench) newImatrixSection() section {
	var groups []group
	for _, input := range imatrixInputs {
		conversions := listConversionsFrom(input, "int4", "nvfp4", "mxfp4")
		for i := range conversions {
			conversions[i].usesImatrix = true
		}
		groups = append(groups, b.newExportGroup(conversions...))
	}
	return section{"imatrix", groups}
}

// newImatrixGenerator writes a synthetic importance matrix for the named input.
func (b *bench) newImatrixGenerator(input string) func(directory string) error {
	return func(directory string) error {
		source, err := b.ensureInput(input)
		if err != nil {
			return err
		}
		c, err := checkpoint.Load(os.DirFS(source))
		if err != nil {
			return err
		}
		defer c.Close()
		model, err := ggufmodel.Describe(c)
		if err != nil {
			return err
		}
		var content bytes.Buffer
		if err := errors.Join(imatrixtest.WriteGGUF(&content, imatrixtest.Generate(model)), os.MkdirAll(directory, 0o755)); err != nil {
			return err
		}
		return os.WriteFile(filepath.Join(directory, imatrixFileName), content.Bytes(), 0o644)
	}
}
