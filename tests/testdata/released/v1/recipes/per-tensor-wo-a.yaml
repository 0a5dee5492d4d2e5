# Give one projection per-tensor FP8, and leave the rest as it is.
# The same as: --view fp8-tensor --only '*.wo_a'
base: fp8-tensor
only: "*.wo_a"
