description: Every 8-bit float tensor widened as it is, with no scale applied
cast: fp8
