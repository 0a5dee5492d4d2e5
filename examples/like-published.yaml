# Quantize a retrained draft model exactly like its published FP8 checkpoint.
# Equivalent flags: --like published
like: published
