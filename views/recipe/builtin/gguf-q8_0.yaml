description: GGUF in llama.cpp's Q8_0
gguf: q8_0
