package format

import (
	"qfs/quant"
	"qfs/tensorcodec"
)

var _ = registerScheme(&blockScheme{
	spec: Spec{
		Name:          "fp4-1d",
		Encoder:       newF32ScaledEncoder(quant.E2M1, quant.Block{}, quant.Reciprocal),
		Layout:        newScaleInvLayout(tensorcodec.U8, 2),
		Dialect:       fp8Dialect{},
		ValidateBlock: requireRowGroups(2),
		BlockWidths:   []int{512, 256, 128, 64, 32},
		ScaleOptions:  AllScaleOptions,
		UnusedNote:    "no module is converted to FP4",
		Loaders: LoaderSupport{
			TPULoader: "tpu-inference with pull request 1906, MOE_SKIP_REQUANTIZE=1 and MOE_REQUANTIZE_BLOCK_SIZE set to the block's width",
		},
	},
	matches: func(encoding Encoding, dialect *DialectSpec) bool {
		return encoding.Format != mxfp4Format && !dialect.renamesPackedCodes
	},
})
