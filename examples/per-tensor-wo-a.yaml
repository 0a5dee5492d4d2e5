# Quantize one projection to per-tensor FP8, and leave other modules unchanged.
# Equivalent flags: --view fp8-tensor --only '*.wo_a'
base: fp8-tensor
only: "*.wo_a"
