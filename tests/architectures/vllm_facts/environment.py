"""Sets vLLM's environment variables. Import it before torch, transformers and vllm."""

import os

os.environ.update(
    GLOO_SOCKET_IFNAME="lo",
    HF_HUB_OFFLINE="1",
    OMP_NUM_THREADS="1",
    TRANSFORMERS_VERBOSITY="error",
    VLLM_CPU_OMP_THREADS_BIND="nobind",
    VLLM_HOST_IP="127.0.0.1",
    VLLM_KIMI_K3_GEMM_AR="0",  # Its kernel needs a CUDA-only package.
    VLLM_LOGGING_LEVEL="CRITICAL",
    VLLM_NO_USAGE_STATS="1",
)
