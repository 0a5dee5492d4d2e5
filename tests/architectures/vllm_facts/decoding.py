"""Decodes the parameters of a loaded vLLM model, before any kernel has repacked them."""

import math
import re
from typing import Any

import torch

FP4_VALUES = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6])
BYTES = torch.arange(256)
NIBBLES = torch.stack([BYTES & 15, BYTES >> 4], -1)
FP4_PAIRS = FP4_VALUES[NIBBLES]
INT4_PAIRS = NIBBLES.float() - 8
FP8_VALUES = BYTES.byte().view(torch.float8_e4m3fn).float()[:, None]
# Parameters that are part of a weight's encoding, or that a checkpoint need not have.
AUXILIARY = re.compile(
    r"weight_(scale|scale_inv|global_scale|shape|zero_point|g_idx)$|g_idx_sort_indices$"
    r"|(^|\.)(q|k|v|prob)_(scale|zero_point)$|input_global_scale$"
)


def look_up_bytes(table: torch.Tensor, codes: torch.Tensor) -> torch.Tensor:
    """Replaces each byte of codes with the values in its row of table."""
    indices = codes.contiguous().view(torch.uint8).flatten().int()
    # With one element for each row, index_select takes its fast path.
    elements = table.view(torch.int64 if table.shape[1] == 2 else torch.int32).flatten()
    return elements.index_select(0, indices).view(torch.float32).view(*codes.shape[:-1], -1)


def unpack_codes(codes: torch.Tensor) -> torch.Tensor:
    if codes.dtype == torch.int32:
        return look_up_bytes(INT4_PAIRS, codes)
    if codes.dtype == torch.uint8:
        return look_up_bytes(FP4_PAIRS, codes)
    if codes.dtype == torch.float8_e4m3fn:
        return look_up_bytes(FP8_VALUES, codes)
    return codes.float()


def decode_weight(layer: Any, name: str, codes: torch.Tensor, scale: torch.Tensor) -> torch.Tensor:
    if codes.dtype == torch.int32 and codes.dim() == 3 and codes.shape[1] != scale.shape[1]:
        codes, scale = codes.mT, scale.mT  # INT4 experts are held as [experts, inputs, outputs].
    values = unpack_codes(codes)
    if (packed_zero_points := getattr(layer, name + "_zero_point", None)) is not None:
        zero_points = unpack_codes(packed_zero_points.data.mT).mT[..., : values.shape[-2], :]
        values = values - zero_points.repeat_interleave(values.shape[-1] // scale.shape[-1], -1)
    # Byte 255 is the E8M0 NaN. It decodes to infinity, which is also reported.
    scale = torch.exp2(scale.float() - 127) if scale.dtype == torch.uint8 else scale.float()
    if scale.dim() < values.dim():
        raise NotImplementedError(f"{name} has per-tensor scales")
    *_, rows, columns = values.shape
    block = getattr(layer, "weight_block_size", None) or [
        math.ceil(rows / scale.shape[-2]),
        math.ceil(columns / scale.shape[-1]),
    ]
    scale = scale.repeat_interleave(block[0], -2)[..., :rows, :]
    if scale.shape[-1] * block[1] == columns:
        values = (values.unflatten(-1, (-1, block[1])) * scale[..., None]).flatten(-2)
    else:
        values = values * scale.repeat_interleave(block[1], -1)[..., :columns]
    if (global_scale := getattr(layer, name + "_global_scale", None)) is None:
        return values
    # vLLM keeps one global scale: the largest for a linear layer, the gate's for an expert.
    if values.dim() == 2:
        return values / global_scale.max()
    return values / global_scale.reshape(len(values), -1)[:, 0, None, None]


def decode_parameters(model: Any) -> tuple[dict[str, torch.Tensor], set[str]]:
    """Returns the values under their unquantized names, and the names that were quantized."""
    values, quantized_names = {}, set()
    for full_name, parameter in model.named_parameters():
        if AUXILIARY.search(full_name):
            continue
        full_name = full_name.removesuffix("_packed")
        layer_name, _, name = full_name.rpartition(".")
        layer = model.get_submodule(layer_name)
        scale = getattr(layer, name + "_scale_inv", getattr(layer, name + "_scale", None))
        if name.endswith("weight") and isinstance(scale, torch.Tensor):
            values[full_name] = decode_weight(layer, name, parameter.data, scale.data).detach()
            quantized_names.add(full_name)
        else:
            values[full_name] = parameter.data
    return values, quantized_names
