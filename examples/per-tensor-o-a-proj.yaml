# Per-tensor FP8 for o_a_proj in a ModelOpt NVFP4 source. ModelOpt's config has
# no key for this encoding, so the recipe adds one. Setting quant_method tells
# qfs that the recipe supplies the config. Replace per_tensor_fp8_modules with
# the key that your engine reads.
base: fp8-tensor
only: "*.o_a_proj"
config:
  quantization_config:
    quant_method: modelopt
    per_tensor_fp8_modules: ["*.o_a_proj"]
