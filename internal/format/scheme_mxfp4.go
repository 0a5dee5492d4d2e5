package format

import (
	"qfs/internal/family"
	"qfs/quant"
	"qfs/tensorcodec"
)

var mxfp4Format = quant.Format{Code: quant.E2M1, Scale: quant.E8M0, Block: quant.Block{Rows: 1, Cols: 32}}

// The suffixes of gpt-oss's expert stacks.
const (
	// StackBlocksSuffix marks codes of shape [experts, rows, blocks, bytes per block].
	StackBlocksSuffix      = "_blocks"
	stackBlockScalesSuffix = "_scales"
)

type mxfp4Scheme struct{ blockScheme }

var _ = registerScheme(&mxfp4Scheme{blockScheme{
	spec: Spec{
		Name:    "mxfp4",
		Encoder: quant.Encoder{Format: mxfp4Format, Method: quant.Microscale},
		Layout:  newCompressedLayout(packedWeightName, tensorcodec.U8),
		Dialect: compressedDialect{},
		Loaders: LoaderSupport{
			VLLMCaveat: "GPUs only; on B200, dense layers also round activations to 4 bits", NeedsHalfPrecision: true, SGLangRejects: DenseLayers | LatentLayers,
		},
		compressed: &compressedGroup{name: "MXFP4A16", format: "mxfp4-pack-quantized", strategy: "group", scaleDType: e8m0DTypeName},
	},
	matches: func(encoding Encoding, _ *DialectSpec) bool { return encoding.Format == mxfp4Format },
}})

func (*mxfp4Scheme) CanStack(_ *Target, form family.QuantizedForm) bool {
	return form == family.MXFP4Blocks
}

func (s *mxfp4Scheme) ListTensors(dst []Tensor, target *Target, shape Shape) []Tensor {
	if shape.ExpertCount == 0 {
		return s.blockScheme.ListTensors(dst, target, shape)
	}
	blockWidth := target.Block.Cols
	codes := shape.newTensor(PartCodes, StackBlocksSuffix, tensorcodec.U8,
		int64(shape.RowCount), int64(shape.ColumnCount/blockWidth), int64(target.Code.Bytes(blockWidth)))
	scales := newScalesTensor(target, shape, stackBlockScalesSuffix)
	scales.DType = tensorcodec.U8
	return append(dst, codes, scales)
}
