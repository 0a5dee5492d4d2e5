description: INT4 with zero points, in groups of 128, 64 or 32 (compressed-tensors W4A16)
rules:
  - role: projections
    scheme: int4
