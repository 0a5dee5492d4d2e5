# Cast every FP8 tensor to BF16 unscaled, for a calibrator that applies scales itself.
# Equivalent flags: --view bf16-cast
base: bf16-cast
