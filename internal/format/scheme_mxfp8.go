package format

import (
	"qfs/quant"
	"qfs/tensorcodec"
)

var mxfp8Format = quant.Format{Code: quant.E4M3, Scale: quant.E8M0, Block: quant.Block{Rows: 1, Cols: 32}}

// mxfp8Scheme matches no reference encoding: fp8-block with power-of-two scales
// writes the same layout, and has always served --like.
type mxfp8Scheme struct{ blockScheme }

var (
	_ = registerScheme(&mxfp8Scheme{blockScheme{spec: Spec{
		Name:       "mxfp8",
		Encoder:    quant.Encoder{Format: mxfp8Format, Method: quant.Microscale},
		Layout:     newCompressedLayout(weightName, tensorcodec.F8E4M3),
		Dialect:    compressedDialect{},
		Loaders:    LoaderSupport{VLLMCaveat: "GPUs only; also rounds activations", NeedsHalfPrecision: true, SGLangRejects: DenseLayers | ExpertLayers | LatentLayers},
		compressed: &compressedGroup{name: "MXFP8A16", format: "mxfp8-quantized", strategy: "group", scaleDType: e8m0DTypeName},
	}}})
	_ = registerModelOptEncodings([]Encoding{{Format: mxfp8Format}}, "MXFP8")
	_ = registerDialect(singleEncodingDialect{method: "mxfp8", format: mxfp8Format})
)

// CheckShape rejects partial groups, which compressed-tensors cannot decode.
func (*mxfp8Scheme) CheckShape(target *Target, columnCount int) error {
	return checkGroupSizes(columnCount, target.Block.Cols)
}
