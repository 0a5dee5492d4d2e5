description: FP8 with a scale for each 128x128 block
rules:
  - role: projections
    scheme: fp8-block
    block: 128x128
