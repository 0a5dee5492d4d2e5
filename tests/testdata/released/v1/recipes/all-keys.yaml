# Every key except like, only and cast, which other recipes here use.
name: every-key
description: A mixed view with top-level and per-rule options.
base: int4
keep: ["*.o_proj"]
block: 1x32
scale: bf16
search: true
tp: 2
rules:
  - match: ["re:\\.[qkv]_proj$"]
    role: attention
    scheme: int8
    scale: f32
  - role: experts
    scheme: int4
    block: 1x64
    search: false
  - match: lm_head
    scheme: keep
config:
  max_position_embeddings: 65536
  rope_scaling: {factor: 4.0, type: yarn}
  architectures: null
