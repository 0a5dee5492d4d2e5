description: GGUF in llama.cpp's Q6_K
gguf: q6_k
