description: INT4 routed experts, FP8 attention, and NVFP4 for the other projections
base: nvfp4
rules:
  - role: experts
    scheme: int4
  - role: attention
    scheme: fp8-dynamic
