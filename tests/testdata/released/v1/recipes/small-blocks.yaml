# The TPU layouts with other block sizes and power-of-two scales.
scale: pow2
rules:
  - role: experts
    scheme: fp4-1d
    block: 1x32
  - role: projections
    scheme: fp8-1d
    block: 1x64
