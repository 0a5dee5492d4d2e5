description: FP8 with one scale for each tensor
rules:
  - role: projections
    scheme: fp8-tensor
