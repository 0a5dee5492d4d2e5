# Quantize a retrained drafter exactly like its published FP8 twin.
# The same as: --like published
like: published
