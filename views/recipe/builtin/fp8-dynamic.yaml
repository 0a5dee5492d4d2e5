description: FP8 with a scale for each row (compressed-tensors FP8_DYNAMIC)
rules:
  - role: projections
    scheme: fp8-dynamic
