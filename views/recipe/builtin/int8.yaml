description: INT8 with a scale for each row (compressed-tensors W8A8)
rules:
  - role: projections
    scheme: int8
