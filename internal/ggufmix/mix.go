// Package ggufmix chooses the type of each tensor of a GGUF file as llama-quantize
// does. Types depend only on names, shapes, the config and whether there is an importance matrix.
package ggufmix

import (
	"slices"
	"strings"

	"qfs/quant"
)

// Mix is a file type of llama.cpp: a default tensor type and its exceptions.
type Mix struct {
	Name string
	// FileType is the value of general.file_type.
	FileType    uint32
	DefaultType quant.Elem
	// promotesLayers gives Q6_K to the value and down projections of about half of the layers.
	promotesLayers bool
}

var mixes = []*Mix{
	{Name: "bf16", FileType: 32, DefaultType: quant.BF16},
	{Name: "f16", FileType: 1, DefaultType: quant.F16},
	{Name: "q8_0", FileType: 7, DefaultType: quant.Q8_0},
	{Name: "q6_k", FileType: 18, DefaultType: quant.Q6K},
	{Name: "q5_k_m", FileType: 17, DefaultType: quant.Q5K, promotesLayers: true},
	{Name: "q4_k_m", FileType: 15, DefaultType: quant.Q4K, promotesLayers: true},
	{Name: "q4_0", FileType: 2, DefaultType: quant.Q4_0},
}

// Find returns the mix of a name, or nil.
func Find(name string) *Mix {
	if index := slices.IndexFunc(mixes, func(m *Mix) bool { return m.Name == name }); index >= 0 {
		return mixes[index]
	}
	return nil
}

// ListNames returns the names of the mixes, from the largest to the smallest.
func ListNames() (names []string) {
	for _, m := range mixes {
		names = append(names, m.Name)
	}
	return names
}

// ListTypeNames returns the tensor types in which any weight can be encoded, in lower case.
func ListTypeNames() (names []string) {
	for _, elem := range []quant.Elem{quant.F32, quant.BF16, quant.F16, quant.Q8_0, quant.Q6K, quant.Q5K, quant.Q5_1, quant.Q5_0, quant.Q4_1, quant.Q4K, quant.Q4_0} {
		names = append(names, strings.ToLower(elem.String()))
	}
	return names
}

// fallbackTypes replace the types with blocks of 256 by ones with blocks of 32 and no fewer bits.
var fallbackTypes = map[quant.Elem]quant.Elem{quant.Q4K: quant.Q5_0, quant.Q5K: quant.Q5_1, quant.Q6K: quant.Q8_0}

// FitType returns elem or, if its blocks do not divide a row of columnCount weights, its fallback.
func FitType(elem quant.Elem, columnCount int) quant.Elem {
	if columnCount%elem.BlockLength() == 0 {
		return elem
	}
	if fallback, ok := fallbackTypes[elem]; ok {
		return FitType(fallback, columnCount)
	}
	return quant.F16
}
