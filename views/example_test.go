package views_test

import (
	"fmt"
	"io/fs"
	"log"

	"qfs/source"
	"qfs/views"
)

func Example() {
	directory, err := source.Open("../tests/testdata/cases/core/dense-bf16/source")
	if err != nil {
		log.Fatal(err)
	}
	defer directory.Close()
	checkpoint, err := views.Open(directory, views.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer checkpoint.Close()

	recipe, err := views.ParseRecipe("mine.yaml", []byte("base: fp8-block128\nkeep: '*.down_proj'"))
	if err != nil {
		log.Fatal(err)
	}
	view, err := checkpoint.View(recipe)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s converts %.0f%% of the weights\n", view.Name(), 100*view.Report().ShareConverted)
	fmt.Println(checkpoint.Stats().TilesConverted, "tiles before reading")

	if _, err := fs.ReadFile(view, "model.safetensors"); err != nil {
		log.Fatal(err)
	}
	fmt.Println(checkpoint.Stats().TilesConverted, "tiles after")
	// Output:
	// mine converts 67% of the weights
	// 0 tiles before reading
	// 6 tiles after
}
