"""Tests that qfs decodes quantized checkpoints to the values of their reference decoders."""

from pathlib import Path
from typing import Any

import pytest
import torch
from compressed_tensors.compressors import BaseCompressor
from compressed_tensors.quantization import QuantizationConfig, QuantizationScheme
from safetensors.torch import load_file
from transformers import AutoConfig

import llm_compressor
from numpy_decoder import read_tensor_entries
from qfs_cli import mount_view, run_qfs
from qweight_checkpoints import Layout, pack_checkpoint
from tiny_models import save_tiny_model
from transformers_loader import compute_tensor_error, load_model


def build_scheme(weights: dict[str, Any], activations: dict[str, Any] | None = None) -> Any:
    return QuantizationScheme(targets=["Linear"], weights=weights, input_activations=activations)


INT8_PER_TOKEN = {"num_bits": 8, "strategy": "token", "dynamic": True}
PRESETS = ["FP8_DYNAMIC", "FP8_BLOCK", "MXFP8", "W8A8", "W8A16", "W4A16", "W4A16_ASYM"]
SCHEMES = {name: name for name in [*PRESETS, "MXFP4A16", "NVFP4A16"]} | {
    "fp8 weights only, per tensor": build_scheme(
        {"num_bits": 8, "type": "float", "strategy": "tensor"}
    ),
    "int4 groups of 32": build_scheme({"num_bits": 4, "strategy": "group", "group_size": 32}),
    "int4 per channel": build_scheme({"num_bits": 4, "strategy": "channel"}),
    "int4 per channel, zero points": build_scheme(
        {"num_bits": 4, "strategy": "channel", "symmetric": False}
    ),
    "int8 packed, zero points": build_scheme({"num_bits": 8, "group_size": 64, "symmetric": False}),
    "int8 per channel, zero points": build_scheme(
        {"num_bits": 8, "strategy": "channel", "symmetric": False}, INT8_PER_TOKEN
    ),
}


def decompress_weight(directory: Path, module: str) -> torch.Tensor:
    config = QuantizationConfig(**AutoConfig.from_pretrained(directory).quantization_config)
    (group,) = config.config_groups.values()
    tensors = {
        name.removeprefix(module + "."): tensor
        for name, tensor in load_file(directory / "model.safetensors").items()
        if name.startswith(module + ".")
    }
    compressor = BaseCompressor.get_value_from_registry(group.format or config.format)
    return compressor.decompress(tensors, group)["weight"]


@pytest.mark.parametrize("name", SCHEMES)
def test_bf16_view_equals_decompression(name: str, tiny_model_root: Path, tmp_path: Path) -> None:
    original = save_tiny_model("llama", tiny_model_root)
    weights = [name for name in read_tensor_entries(original) if name.endswith("_proj.weight")]
    source = llm_compressor.quantize_checkpoint(
        original, tmp_path / "source", SCHEMES[name], weights
    )
    with mount_view(source, "bf16") as directory:
        decoded = load_model(directory).state_dict()
        for weight in weights:
            expected = decompress_weight(source, weight.removesuffix(".weight"))
            if name == "NVFP4A16":
                # compressed-tensors may round the intermediate scale; qfs rounds only the result.
                assert compute_tensor_error(decoded[weight], expected) < 2**-8, weight
            else:
                assert torch.equal(decoded[weight], expected.bfloat16()), weight


def test_mxfp8_view_decodes_identically(tiny_model_root: Path, tmp_path: Path) -> None:
    original = save_tiny_model("llama", tiny_model_root)
    weights = [name for name in read_tensor_entries(original) if name.endswith("_proj.weight")]
    exported = tmp_path / "mxfp8"
    run_qfs("export", original, exported, "--view", "mxfp8")
    peer = llm_compressor.quantize_checkpoint(original, tmp_path / "peer", "MXFP8A16", weights)
    with mount_view(exported, "bf16") as directory:
        decoded_model = load_model(directory)
    decoded = decoded_model.state_dict()
    for weight in weights:
        module = weight.removesuffix(".weight")
        assert torch.equal(decoded[weight], decompress_weight(exported, module).bfloat16()), weight
        assert torch.equal(decoded[weight], decompress_weight(peer, module).bfloat16()), weight
    token_ids = torch.arange(16)[None]
    assert torch.equal(load_model(exported)(token_ids).logits, decoded_model(token_ids).logits)


QWEIGHT_CASES = {
    "awq": ("qwen2", Layout("gemm")),
    "awq per channel": ("llama", Layout("gemm", group_size=-1)),
    "awq experts": ("qwen3_moe", Layout("gemm", group_size=32)),
    "gptq symmetric": ("qwen2", Layout("gptq", sym=True)),
    "gptq per channel": ("llama", Layout("gptq", group_size=-1)),
    "gptq act-order": ("llama", Layout("gptq", group_size=32, desc_act=True)),
    "gptq act-order experts": ("qwen2_moe", Layout("gptq", desc_act=True)),
    "gptq 2 bits": ("llama", Layout("gptq", bits=2, group_size=64)),
    "gptq 3 bits act-order": ("llama", Layout("gptq", bits=3, desc_act=True)),
    "gptq 8 bits act-order": ("llama", Layout("gptq", bits=8, desc_act=True)),
    "gptq_v2": ("llama", Layout("gptq_v2")),
}


@pytest.mark.parametrize("name", QWEIGHT_CASES)
def test_bf16_view_equals_auto_round(name: str, tiny_model_root: Path, tmp_path: Path) -> None:
    model_type, layout = QWEIGHT_CASES[name]
    original = save_tiny_model(model_type, tiny_model_root)
    expected = pack_checkpoint(original, tmp_path / "source", layout)
    original_tensors = load_file(original / "model.safetensors")
    with mount_view(tmp_path / "source", "bf16") as directory:
        actual = load_file(directory / "model.safetensors")
        assert actual.keys() == expected.keys()
        for tensor_name, tensor in actual.items():
            assert torch.equal(tensor, expected[tensor_name].bfloat16()), tensor_name
        error = compute_tensor_error(actual["lm_head.weight"], original_tensors["lm_head.weight"])
        assert 0 < error < 2 ** (1.5 - layout.bits)
        assert load_model(directory)(torch.arange(16)[None]).logits.isfinite().all()
