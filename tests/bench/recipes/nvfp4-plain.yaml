description: nvfp4 without scale search, matching llm-compressor
base: nvfp4
search: false
