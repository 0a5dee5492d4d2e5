description: GGUF with F16 weights
gguf: f16
