// Command dumpfolds writes the unquantized values of each tensor that a view folds, as one
// file of float32 per tensor. Its arguments are SOURCE VIEW IMATRIX OUTPUT_DIRECTORY.
package main

import (
	"log"
	"os"
	"path/filepath"

	"qfs/quant"
	"qfs/source"
	"qfs/views"
)

func main() {
	if len(os.Args) != 5 {
		log.Fatal("usage: dumpfolds SOURCE VIEW IMATRIX OUTPUT_DIRECTORY")
	}
	recipe := must(views.LoadRecipe(os.Args[2]))
	check(views.Adjustments{Imatrix: os.Args[3]}.Apply(recipe))
	view := must(must(views.Open(must(source.Open(os.Args[1])), views.Options{})).View(recipe))
	for name, matrix := range view.FoldedValues() {
		rowCount, columnCount := matrix.Shape()
		values := make([]byte, quant.F32.Bytes(rowCount*columnCount))
		check(matrix.ReadRows(0, rowCount, quant.F32, func(band *quant.Band) error { return quant.Decode(values, quant.F32, band) }))
		check(os.WriteFile(filepath.Join(os.Args[4], name), values, 0o600))
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
