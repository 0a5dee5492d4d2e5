"""Writes AWQ and GPTQ checkpoints with auto-round's packers, and decodes them with its layers."""

import copy
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from auto_round.export.export_to_awq.utils import WQLinear_GEMM, dequantize_gemm
from auto_round_extension.torch import qlinear_torch, qlinear_torch_zp
from safetensors.torch import load_file, save_file

Tensors = dict[str, torch.Tensor]


@dataclass(frozen=True)
class Layout:
    checkpoint_format: str
    bits: int = 4
    group_size: int = 128
    sym: bool = False
    desc_act: bool = False

    def build_config(self) -> dict[str, Any]:
        if self.checkpoint_format != "gemm":
            return {"quant_method": "gptq", **vars(self)}
        return {"quant_method": "awq", "version": "gemm", "bits": 4, "group_size": self.group_size}


def pack_weight(weight: torch.Tensor, layout: Layout) -> tuple[Tensors, torch.Tensor]:
    """Returns the tensors that store weight, and the float32 values that auto-round decodes."""
    output_count, input_count = weight.shape
    group_size = input_count if layout.group_size == -1 else layout.group_size
    order = torch.randperm(input_count) if layout.desc_act else torch.arange(input_count)
    group_index = order.argsort() // group_size
    groups = weight.float()[:, order].reshape(output_count, -1, group_size)
    max_code = 2**layout.bits - 1
    if layout.sym:
        scales = (2 * groups.abs().amax(-1) / max_code).half().float()
        zero_points = torch.full_like(scales, (max_code + 1) // 2)
    else:
        scales = ((groups.amax(-1) - groups.amin(-1)) / max_code).half().float()
        zero_points = (-groups.amin(-1) / scales).round().clamp(1, max_code)
    linear = torch.nn.Linear(input_count, output_count, bias=False)
    linear.weight.data = weight.float()

    if layout.checkpoint_format == "gemm":
        layer = WQLinear_GEMM.from_linear(
            linear, 4, group_size, scales=scales.T.contiguous(), zeros=zero_points.T, device="cpu"
        )
        values = dequantize_gemm(layer.qweight, layer.qzeros, layer.scales.float(), 4, group_size)
        return layer.state_dict(), values.T

    module = qlinear_torch_zp if layout.checkpoint_format == "gptq" else qlinear_torch
    layer = module.QuantLinear(layout.bits, group_size, input_count, output_count, bias=False)
    layer.device = "cpu"  # The gptq_v2 packer reads this attribute, which nothing sets.
    layer.pack(linear, scales, zero_points.clone(), device="cpu")
    if layout.desc_act:
        # The packer ignores g_idx, so it gets one group per input.
        per_input = module.QuantLinear(layout.bits, 1, input_count, output_count, bias=False)
        per_input.pack(linear, scales[:, group_index], zero_points[:, group_index], device="cpu")
        layer.qweight = per_input.qweight
    layer.register_buffer("g_idx", group_index.int())
    return layer.state_dict(), decode_gptq_layer(layer)


def decode_gptq_layer(layer: Any) -> torch.Tensor:
    """Decodes square slices: with g_idx, auto-round drops outputs beyond the input count."""
    slices = []
    for start in range(0, layer.outfeatures, layer.infeatures):
        end = min(start + layer.infeatures, layer.outfeatures)
        part = copy.deepcopy(layer)
        part.outfeatures = end - start
        part.qweight, part.scales = layer.qweight[:, start:end], layer.scales[:, start:end].float()
        part.qzeros = layer.qzeros[:, start * layer.bits // 32 : end * layer.bits // 32]
        slices.append(part(torch.eye(layer.infeatures)).T)
    return torch.cat(slices)


def pack_checkpoint(original: Path, directory: Path, layout: Layout) -> Tensors:
    """Packs each projection and the head. Returns all tensors of the decoded model."""
    torch.manual_seed(0)
    stored: Tensors = {}
    decoded = load_file(original / "model.safetensors")
    for name, weight in decoded.items():
        if not name.endswith(("_proj.weight", "lm_head.weight")):
            stored[name] = weight
            continue
        tensors, decoded[name] = pack_weight(weight, layout)
        module = name.removesuffix("weight")
        stored |= {module + part: tensor.contiguous() for part, tensor in tensors.items()}
    directory.mkdir()
    save_file(stored, directory / "model.safetensors", {"format": "pt"})
    config = json.loads((original / "config.json").read_text())
    config["quantization_config"] = layout.build_config()
    (directory / "config.json").write_text(json.dumps(config))
    return decoded
