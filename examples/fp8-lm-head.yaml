# Add a block-FP8 lm_head to a ModelOpt MIXED_PRECISION checkpoint. Only the
# shard that contains it is rewritten.
# Equivalent flags: --view fp8-block128 --only lm_head
base: fp8-block128
only: lm_head
