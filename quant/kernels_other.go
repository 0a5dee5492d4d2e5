//go:build !amd64

package quant

func listVectorKernels() []*kernels { return nil }
