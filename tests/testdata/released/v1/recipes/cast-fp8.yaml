cast: fp8
