// Package quant converts weights between number formats, bit-exactly and at memory
// bandwidth. It operates on slices and has no notion of files or tensor names.
//
// A [Band] is a range of whole rows of a matrix as stored: codes, and one scale
// per [Block]. An [Encoder] is a [Format] with the algorithm that computes its
// scales and codes. [Convert] decodes a few rows at a time into a float32 scratch
// buffer that fits in cache and encodes them from there, so any format converts
// to any other. GGML's block types, such as [Q4K], store their scales among the codes.
//
// Every step is a kernel in one dispatch table. The portable Go kernels are the
// reference implementation; the AVX-512 and AVX2 kernels produce the same bytes. The
// fastest supported set is selected at startup, and QFS_KERNELS=avx2 or portable
// caps that selection.
package quant

//go:generate go run -C _gen . -set avx2 -pkg quant -out ../avx2_amd64.s -stubs ../avx2_amd64.go
//go:generate go run -C _gen . -set avx512 -pkg quant -out ../avx512_amd64.s -stubs ../avx512_amd64.go
