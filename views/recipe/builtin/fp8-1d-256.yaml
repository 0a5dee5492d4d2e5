description: FP8 with a scale for each 256 weights of a row, for TPUs
rules:
  - role: projections
    scheme: fp8-1d
    block: 1x256
