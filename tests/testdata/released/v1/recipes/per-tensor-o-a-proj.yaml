# The same job for a ModelOpt NVFP4 source, where the projection is o_a_proj.
# ModelOpt's config has no word for the result, so the recipe must add one;
# naming the quant_method says that it does. Replace the last key with the one that your engine reads.
base: fp8-tensor
only: "*.o_a_proj"
config:
  quantization_config:
    quant_method: modelopt
    per_tensor_fp8_modules: ["*.o_a_proj"]
