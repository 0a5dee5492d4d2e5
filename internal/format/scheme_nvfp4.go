package format

import (
	"qfs/quant"
	"qfs/tensorcodec"
)

var nvfp4Block = quant.Block{Rows: 1, Cols: 16}

var _ = registerScheme(&blockScheme{
	spec: Spec{
		Name: "nvfp4",
		Encoder: quant.Encoder{
			Format: quant.Format{Code: quant.E2M1, Scale: quant.E4M3, Block: nvfp4Block, Global: quant.GlobalDivides},
			Method: quant.TwoLevel, Search: true,
		},
		Layout: TensorLayout{
			CodesName: packedWeightName, CodesDType: tensorcodec.U8,
			ScalesName: compressedScalesName, ScaleRank: 2, GlobalScaleName: "weight_global_scale",
		},
		Dialect:    compressedDialect{},
		CanSearch:  true,
		Loaders:    LoaderSupport{VLLMCaveat: "GPUs only; weight-only, also on B200", NeedsHalfPrecision: true, SGLangRejects: LatentLayers},
		compressed: &compressedGroup{name: "NVFP4A16", format: "nvfp4-pack-quantized", strategy: "tensor_group", scaleDType: "torch.float8_e4m3fn"},
	},
	matches: matchBlock(nvfp4Block),
})

// modelOptNVFP4 stores the reciprocal of compressed-tensors' global scale.
var modelOptNVFP4 = registerModelOptEncodings(
	[]Encoding{{Format: quant.Format{Code: quant.E2M1, Block: nvfp4Block, Global: quant.GlobalMultiplies}}},
	"NVFP4", "W4A16_NVFP4")
