description: GGUF in llama.cpp's Q5_K_M mix
gguf: q5_k_m
