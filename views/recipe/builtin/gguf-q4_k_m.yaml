description: GGUF in llama.cpp's Q4_K_M mix
gguf: q4_k_m
