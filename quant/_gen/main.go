// Command _gen generates one instruction set's kernels for package quant: the
// assembly, its Go declarations and the dispatch table. Each kernel is defined once
// for both vector widths.
package main

import (
	"errors"
	"flag"
	"fmt"
	"go/format"
	"log"
	"os"
	"regexp"
	"strings"

	asm "github.com/mmcloughlin/avo/build"
)

func main() {
	name := flag.String("set", "", "instruction set: avx2 or avx512")
	flag.Parse()
	lanes, isKnown := map[string]int{"avx2": 8, "avx512": 16}[*name]
	if !isKnown {
		log.Fatalf("unknown instruction set %q", *name)
	}
	set := &instructionSet{name: *name, lanes: lanes, definedSymbols: map[string]bool{}}
	set.emitDecoders()
	set.emitEncoders()
	set.emitScaleKernels()
	set.emitApplyFactors()
	set.emitSearchKernels()
	set.emitGGMLKernels()
	set.emitCompareFinite()
	set.emitTransposes()
	set.emitAddProduct()
	asm.Generate()
	if err := errors.Join(set.checkRegisters(), set.appendTable()); err != nil {
		log.Fatal(err)
	}
}

// beginKernel starts a function and assigns it to field in the dispatch table.
func (s *instructionSet) beginKernel(field, name, signature string) {
	name += strings.ToUpper(s.name)
	s.dispatchTable = append(s.dispatchTable, fmt.Sprintf("set.%s = %s", field, name))
	asm.TEXT(name, asm.NOSPLIT, signature)
	asm.Pragma("noescape")
}

func (s *instructionSet) appendTable() error {
	path := flag.Lookup("stubs").Value.String()
	stubs, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	source, err := format.Source(fmt.Appendf(stubs,
		"\nfunc new%sAssembly() *assembly {\nset := &assembly{vectorBytes: %d}\nset.name = %q\n%s\nreturn set\n}\n",
		strings.ToUpper(s.name), s.getVectorBytes(), s.name, strings.Join(s.dispatchTable, "\n")))
	if err != nil {
		return err
	}
	return os.WriteFile(path, source, 0o600)
}

// checkRegisters rejects a kernel that needs more registers than AVX2 has: avo would
// allocate AVX-512 registers, and the tests would pass on an AVX-512 CPU.
func (s *instructionSet) checkRegisters() error {
	if s.isAVX512() {
		return nil
	}
	text, err := os.ReadFile(flag.Lookup("out").Value.String())
	if err != nil {
		return err
	}
	if found := regexp.MustCompile(`\b[XY](1[6-9]|[23]\d)\b|AVX512`).Find(text); found != nil {
		return fmt.Errorf("an AVX2 kernel uses %s", found)
	}
	return nil
}
