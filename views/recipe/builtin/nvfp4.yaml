description: FP4 with an FP8 scale for each 16 weights (compressed-tensors NVFP4A16)
rules:
  - role: projections
    scheme: nvfp4
