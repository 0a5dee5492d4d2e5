description: FP4 with a power of two for each 32 weights (compressed-tensors MXFP4A16)
rules:
  - role: projections
    scheme: mxfp4
