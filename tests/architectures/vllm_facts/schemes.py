"""The quantization configs under which models are constructed, and their stored tensors."""

import math
from typing import Any

import torch

SCHEMES = ("fp8-block128", "fp8-dynamic", "int4")
BLOCK_SIZE = 128


def create_quantization_config(scheme: str) -> dict[str, Any]:
    """Returns a config that quantizes every linear layer and all routed experts."""
    if scheme == "fp8-block128":
        return {
            "quant_method": "fp8",
            "activation_scheme": "dynamic",
            "weight_block_size": [BLOCK_SIZE, BLOCK_SIZE],
        }
    if scheme == "fp8-dynamic":
        fp8 = {"num_bits": 8, "type": "float", "symmetric": True}
        group: dict[str, Any] = {
            "format": "float-quantized",
            "weights": fp8 | {"strategy": "channel"},
            "input_activations": fp8 | {"strategy": "token", "dynamic": True},
        }
    else:
        int4 = {"num_bits": 4, "type": "int", "symmetric": True}
        group = {
            "format": "pack-quantized",
            "weights": int4 | {"strategy": "group", "group_size": BLOCK_SIZE},
        }
    return {
        "quant_method": "compressed-tensors",
        "format": group["format"],
        "config_groups": {"group_0": group | {"targets": ["Linear"]}},
        "ignore": [],
    }


def create_meta_tensor(*shape: int, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
    return torch.empty(shape, dtype=dtype, device="meta")


def create_quantized_tensors(
    scheme: str, weight_name: str, shape: tuple[int, ...]
) -> dict[str, torch.Tensor]:
    """Returns the tensors that replace weight_name, which need not end in `.weight`."""
    *experts, rows, columns = shape
    row_blocks, column_blocks = math.ceil(rows / BLOCK_SIZE), math.ceil(columns / BLOCK_SIZE)
    if scheme == "int4":
        tensors = {
            "_packed": create_meta_tensor(*experts, rows, columns // 8, dtype=torch.int32),
            "_scale": create_meta_tensor(*experts, rows, column_blocks),
            "_shape": create_meta_tensor(*experts, 2, dtype=torch.int64),
        }
    else:
        tensors = {"": create_meta_tensor(*shape, dtype=torch.float8_e4m3fn)}
        if scheme == "fp8-dynamic":
            tensors["_scale"] = create_meta_tensor(*experts, rows, 1)
        else:
            tensors["_scale_inv"] = create_meta_tensor(
                *experts, row_blocks, column_blocks, dtype=torch.float32
            )
    return {weight_name + suffix: tensor for suffix, tensor in tensors.items()}
