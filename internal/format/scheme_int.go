package format

import (
	"qfs/quant"
	"qfs/tensorcodec"
)

var _ = registerScheme(&blockScheme{
	spec: Spec{
		Name:         "int8",
		Encoder:      quant.Encoder{Format: quant.Format{Code: quant.Int8, Block: perRow}, Method: quant.StoredScale},
		Layout:       newCompressedLayout(weightName, tensorcodec.I8),
		Dialect:      compressedDialect{},
		ScaleOptions: floatScaleOptions,
		Loaders:      LoaderSupport{VLLMCaveat: "on B200 only with --linear-backend triton", SGLangRejects: ExpertLayers},
		compressed:   &compressedGroup{name: "W8A8", format: "int-quantized", strategy: "channel", activationStrategy: "token"},
	},
	matches: func(encoding Encoding, _ *DialectSpec) bool { return encoding.Block == perRow && !encoding.Packed },
})

var _ = registerScheme(&blockScheme{
	spec: Spec{
		Name:    "int4",
		Encoder: quant.Encoder{Format: quant.Format{Code: quant.Int4, Block: quant.Block{Rows: 1, Cols: 128}}, Method: quant.Asymmetric, Search: true},
		Layout: TensorLayout{
			CodesName: packedWeightName, CodesDType: tensorcodec.I32,
			ScalesName: compressedScalesName, ScaleRank: 2, ShapeName: "weight_shape",
		},
		Dialect:       compressedDialect{},
		ValidateBlock: requireRowGroups(8),
		GroupWidths:   []int{128, 64, 32},
		ScaleOptions:  floatScaleOptions,
		CanSearch:     true,
		Loaders:       LoaderSupport{MarlinKernels: true, SGLangRejects: LatentLayers},
		compressed:    &compressedGroup{name: "W4A16", format: packedIntFormat, strategy: "group"},
	},
	matches: func(encoding Encoding, _ *DialectSpec) bool { return encoding.Block.Rows == 1 },
})
