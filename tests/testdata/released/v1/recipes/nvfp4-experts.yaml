# NVFP4 routed experts, with FP8 for the other projections.
base: fp8-dynamic
rules:
  - role: experts
    scheme: nvfp4
