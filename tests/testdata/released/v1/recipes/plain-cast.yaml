# Widen every FP8 tensor as it is, for a calibrator that applies scales itself.
# The same as: --view bf16-cast
base: bf16-cast
