# Add a block-FP8 lm_head to a ModelOpt MIXED_PRECISION checkpoint. Only the
# shard that holds it is rewritten.
# The same as: --view fp8-block128 --only lm_head
base: fp8-block128
only: lm_head
