"""Supplies the INT4 matmul that vLLM builds only for CPUs with AVX-512."""

from typing import Any
from unittest import mock

import torch
from vllm import _custom_ops

NIBBLE_SHIFTS = torch.arange(0, 32, 4, dtype=torch.int32)
# Maps the address of a layer's codes to its decoded weight.
decoded_weights: dict[int, torch.Tensor] = {}


def unpack_words(words: torch.Tensor) -> torch.Tensor:
    return (words[..., None] >> NIBBLE_SHIFTS & 15).flatten(-2)


def multiply_int4(**arguments: Any) -> torch.Tensor:
    """Takes the tensors as vLLM has repacked them: codes in panels of 16 outputs."""
    inputs, words, scales = arguments["input"], arguments["q_weight"], arguments["scales"]
    if words.data_ptr() not in decoded_weights:
        group_count, output_count = scales.shape
        codes = unpack_words(words).view(output_count // 16, -1, 16).transpose(0, 1)
        zero_points = 8 if arguments["zeros"] is None else unpack_words(arguments["zeros"])[:, None]
        groups = (codes.reshape(group_count, -1, output_count) - zero_points) * scales[:, None]
        decoded_weights[words.data_ptr()] = groups.flatten(0, 1).float()
    outputs = (inputs.float() @ decoded_weights[words.data_ptr()]).to(inputs.dtype)
    return outputs if arguments["bias"] is None else outputs + arguments["bias"]


def install_if_missing() -> None:
    if not hasattr(torch.ops._C, "cpu_gemm_wna16"):
        mock.patch.object(_custom_ops, "cpu_gemm_wna16", multiply_int4).start()
