description: GGUF with BF16 weights
gguf: bf16
