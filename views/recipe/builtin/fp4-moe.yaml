description: FP4 routed experts, and the rest as fp8-1d-256, for TPUs
base: fp8-1d-256
rules:
  - role: experts
    scheme: fp4-1d
