package format

import (
	"qfs/internal/family"
	"qfs/quant"
	"qfs/tensorcodec"
)

var (
	fp8SquareBlock = quant.Block{Rows: 128, Cols: 128}
	tpuBlock       = quant.Block{Rows: 1, Cols: 256}
)

func newF32ScaledEncoder(code quant.Elem, block quant.Block, method quant.Method) quant.Encoder {
	return quant.Encoder{Format: quant.Format{Code: code, Scale: quant.F32, Block: block}, Method: method}
}

// newFP8Encodings returns an encoding for each block size, with scales of any float dtype.
func newFP8Encodings(blocks ...quant.Block) (encodings []Encoding) {
	for _, block := range blocks {
		encodings = append(encodings, Encoding{Format: quant.Format{Code: quant.E4M3, Block: block}})
	}
	return encodings
}

type fp8BlockScheme struct{ blockScheme }

var _ = registerScheme(&fp8BlockScheme{blockScheme{
	spec: Spec{
		Name:          "fp8-block",
		Encoder:       newF32ScaledEncoder(quant.E4M3, fp8SquareBlock, quant.FullRange),
		Layout:        newScaleInvLayout(tensorcodec.F8E4M3, 2),
		Dialect:       fp8Dialect{},
		ValidateBlock: acceptAnyBlock,
		ScaleOptions:  AllScaleOptions,
		Loaders: LoaderSupport{
			BlockKernels: true,
			VLLMCaveat:   "weight-only on A100; requantized at load on H100 and B200, which --scale pow2 makes nearly lossless; on CPUs only with AMX",
		},
		compressed: &compressedGroup{name: "FP8_BLOCK", format: "float-quantized", strategy: "block", activationStrategy: "group"},
	},
	matches: func(encoding Encoding, _ *DialectSpec) bool {
		return encoding.Block.Cols > 0 && (encoding.Block.Rows > 1 || encoding.Scale == quant.E8M0)
	},
}})

// CanStack requires square blocks, because a stack may be stored transposed.
func (s *fp8BlockScheme) CanStack(target *Target, form family.QuantizedForm) bool {
	return form == family.StayStacked && target.ScalesName == s.spec.Layout.ScalesName && target.Block.Rows == target.Block.Cols
}

var _ = registerScheme(&blockScheme{
	spec: Spec{
		Name:         "fp8-tensor",
		Encoder:      newF32ScaledEncoder(quant.E4M3, perTensor, quant.FullRange),
		Layout:       newScaleInvLayout(tensorcodec.F8E4M3, 1),
		Dialect:      fp8Dialect{},
		ScaleOptions: AllScaleOptions,
		Loaders:      LoaderSupport{OnlyTransformers: true},
		compressed:   &compressedGroup{name: "FP8_TENSOR", format: "float-quantized", strategy: "tensor", activationStrategy: "token"},
	},
	matches: matchBlock(perTensor),
})

var _ = registerScheme(&blockScheme{
	spec: Spec{
		Name:          "fp8-1d",
		Encoder:       newF32ScaledEncoder(quant.E4M3, tpuBlock, quant.SixRange),
		Layout:        newScaleInvLayout(tensorcodec.F8E4M3, 2),
		Dialect:       fp8Dialect{},
		ValidateBlock: acceptAnyBlock,
		ScaleOptions:  AllScaleOptions,
		Loaders:       LoaderSupport{TPULoader: "vLLM on TPUs (tpu-inference), which requantizes unless DISABLE_WEIGHT_REQUANTIZATION=1"},
	},
	matches: func(encoding Encoding, _ *DialectSpec) bool {
		return encoding.Block.Cols > 0 && encoding.Block.Rows == 1 && encoding.Scale != quant.E8M0
	},
})

// passThroughScheme is also the scheme of a config group that selects no layer.
var passThroughScheme = registerScheme(&blockScheme{
	spec: Spec{
		Name:         "fp8-dynamic",
		Encoder:      quant.Encoder{Format: quant.Format{Code: quant.E4M3, Block: perRow}, Method: quant.StoredScale},
		Layout:       newCompressedLayout(weightName, tensorcodec.F8E4M3),
		Dialect:      compressedDialect{},
		ScaleOptions: floatScaleOptions,
		compressed:   &compressedGroup{name: "FP8_DYNAMIC", format: "float-quantized", strategy: "channel", activationStrategy: "token"},
	},
	matches: matchBlock(perRow),
})

var (
	_ = registerModelOptEncodings(newFP8Encodings(perTensor), "FP8")
	_ = registerModelOptEncodings(newFP8Encodings(perTensor, perRow), "W8A16_FP8")
	_ = registerModelOptEncodings(newFP8Encodings(perRow), "FP8_PER_CHANNEL_PER_TOKEN")
	_ = registerModelOptEncodings(newFP8Encodings(fp8SquareBlock), "FP8_PB_WO", "FP8_BLOCK_SCALES", modelOptBlockFP8)
)
