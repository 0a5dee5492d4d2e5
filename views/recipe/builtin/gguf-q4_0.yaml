description: GGUF in llama.cpp's Q4_0
gguf: q4_0
