description: int4 without zero points or scale search, matching llm-compressor
base: int4
symmetric: true
