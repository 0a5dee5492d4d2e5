description: FP8 with a power-of-two scale for each 32 weights (compressed-tensors MXFP8A16)
rules:
  - role: projections
    scheme: mxfp8
