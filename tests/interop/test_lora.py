"""Compares the bf16 view of a model with adapters to PEFT's merge_and_unload in float32."""

import copy
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pytest
import torch
import transformers
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file, save_file

from qfs_cli import run_qfs
from tiny_models import VOCAB_SIZE, save_tiny_model

ATTENTION = ["q_proj", "k_proj", "v_proj", "o_proj"]
STACKS = ["experts.gate_up_proj", "experts.down_proj"]
VOCABULARY = ["embed_tokens", "lm_head"]
# Half of BF16's spacing, and an allowance for the order of float32 sums.
RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE = 2**-8, 2e-7


@dataclass
class Variant:
    family: str
    # The arguments of LoraConfig.
    settings: dict[str, Any] = field(default_factory=dict)
    added_token_count: int = 0


def adapt(family: str, modules: list[str] | str, **settings: Any) -> Variant:
    return Variant(family, {"target_modules": modules, **settings})


def adapt_stacks(family: str, parameters: list[str] = STACKS, **settings: Any) -> Variant:
    return adapt(family, [], target_parameters=parameters, **settings)


def resize(variant: Variant) -> Variant:
    return Variant(variant.family, variant.settings, added_token_count=5)


# qwen3, gemma3 and gpt2 have tied heads, and qwen2 and gpt2 have biases.
VARIANTS = {
    "alpha": adapt("llama", "all-linear", lora_alpha=13),
    "rslora": adapt("llama", ATTENTION, use_rslora=True),
    "patterns": adapt(
        "llama",
        ATTENTION,
        rank_pattern={"layers.1.self_attn.q_proj": 2, r"^model\.layers\.\d\..*[qk]_proj": 7},
        alpha_pattern={"v_proj": 3, "proj": 100, "0.self_attn.(v|o)_proj": 5},
    ),
    "fan-in-fan-out": adapt("gpt2", ["c_attn", "c_proj"], fan_in_fan_out=True),
    "fan-in-fan-out-dora": adapt("gpt2", ["c_attn", "c_proj"], use_dora=True),
    "embedding": adapt("llama", VOCABULARY),
    "embedding-dora": adapt("llama", VOCABULARY, use_dora=True),
    "dora": adapt("llama", "all-linear", use_dora=True),
    "bias-all": adapt("qwen2", ["q_proj"], bias="all"),
    "bias-lora-only": adapt("qwen2", ["q_proj"], bias="lora_only"),
    "lora-bias": adapt("qwen2", ["q_proj", "v_proj"], lora_bias=True, bias="lora_only"),
    "saved-modules": adapt("llama", ATTENTION, modules_to_save=["lm_head", "norm", "up_proj"]),
    "resized": resize(adapt("llama", ATTENTION)),
    "resized-saved": resize(adapt("llama", ATTENTION, modules_to_save=VOCABULARY)),
    "resized-embedding": resize(adapt("llama", VOCABULARY)),
    "tokens": adapt("llama", ATTENTION, trainable_token_indices=[7, 0, 300]),
    "tied-tokens": resize(adapt("qwen3", ATTENTION, trainable_token_indices=[VOCAB_SIZE + 1, 3])),
    "tied-embedding": adapt("qwen3", ["embed_tokens"]),
    "tied-head": adapt("qwen3", ["lm_head"]),
    "tied-both": adapt("qwen3", VOCABULARY),
    "tied-both-ensured": adapt("qwen3", VOCABULARY, ensure_weight_tying=True),
    "tied-resized": resize(adapt("qwen3", ATTENTION)),
    "tied-saved-head": adapt("qwen3", ATTENTION, modules_to_save=["lm_head"]),
    "tied-saved-embedding": adapt("qwen3", ATTENTION, modules_to_save=["embed_tokens"]),
    "tied-resized-saved": resize(adapt("qwen3", ATTENTION, modules_to_save=VOCABULARY)),
    "tied-resized-saved-head": resize(adapt("qwen3", ATTENTION, modules_to_save=["lm_head"])),
    "tied-saved-ensured": adapt(
        "qwen3", ATTENTION, modules_to_save=VOCABULARY, ensure_weight_tying=True
    ),
    "renamed": resize(adapt("gemma3", ATTENTION, modules_to_save=[*VOCABULARY, "input_layernorm"])),
    "renamed-vision": adapt("qwen2_5_vl", ["q_proj", "qkv", "embed_tokens"]),
    "experts-split": adapt_stacks("qwen3_moe", rank_pattern={"down_proj": 3}),
    "experts-by-module": adapt("qwen3_moe", ["gate_proj", "up_proj", "down_proj", "q_proj"]),
    "experts-renamed": adapt_stacks("mixtral", [*STACKS, "gate.weight"]),
    "experts-stacked": adapt_stacks("qwen3_5_moe-stacked"),
    "experts-one-stack": adapt_stacks("qwen3_5_moe-stacked", ["experts.gate_up_proj"]),
    "experts-stored-transposed": adapt_stacks("qwen3_vl_moe-transposed"),
    "experts-llama4": adapt_stacks("llama4"),
    "experts-gpt-oss": adapt_stacks("gpt_oss"),
}
REQUIRED_VARIANTS = ["patterns", "dora", "tied-resized-saved", "experts-split"]


def save_base_model(family: str, parent_directory: Path) -> Path:
    if family != "gpt2":
        return save_tiny_model(family, parent_directory)
    config = transformers.GPT2Config(vocab_size=VOCAB_SIZE, n_embd=64, n_layer=2, n_head=2)
    torch.manual_seed(0)
    model = transformers.GPT2LMHeadModel(config)
    model.to(torch.bfloat16).save_pretrained(parent_directory / family)
    return parent_directory / family


def load_float32(directory: Path) -> Any:
    (class_name,) = json.loads((directory / "config.json").read_text())["architectures"]
    model, report = getattr(transformers, class_name).from_pretrained(
        directory, dtype=torch.float32, output_loading_info=True
    )
    assert not any(report.values()), report
    return model


def save_adapter(model: Any, variant: Variant, directory: Path, seed: int = 1) -> Any:
    """Saves an adapter whose trainable parameters are all perturbed, and returns its model."""
    torch.manual_seed(seed)
    if variant.added_token_count:
        model.resize_token_embeddings(VOCAB_SIZE + variant.added_token_count, mean_resizing=False)
    adapted = get_peft_model(model, LoraConfig(r=4, **copy.deepcopy(variant.settings)))
    with torch.no_grad():
        for parameter in adapted.parameters():
            if parameter.requires_grad:
                parameter.add_(0.05 * torch.randn_like(parameter))
    adapted.save_pretrained(
        directory, save_embedding_layers=bool(variant.added_token_count) or "auto"
    )
    return adapted


def assert_view_equals(expected: Any, source: Path, adapters: list[str], output: Path) -> None:
    flags = [f"--lora={adapter}" for adapter in adapters]
    run_qfs("export", source, output, "--view", "bf16", *flags)
    dtypes = {tensor.dtype for tensor in load_file(output / "model.safetensors").values()}
    assert dtypes == {torch.bfloat16}
    torch.testing.assert_close(
        load_float32(output).state_dict(),
        expected.state_dict(),
        rtol=RELATIVE_TOLERANCE,
        atol=ABSOLUTE_TOLERANCE,
    )


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.required] * (name in REQUIRED_VARIANTS))
        for name in VARIANTS
    ],
)
def test_view_equals_peft_merge(name: str, tiny_model_root: Path, tmp_path: Path) -> None:
    variant, adapter = VARIANTS[name], tmp_path / "adapter"
    source = save_base_model(variant.family, tiny_model_root)
    merged = save_adapter(load_float32(source), variant, adapter).merge_and_unload()
    assert_view_equals(merged, source, [str(adapter)], tmp_path / "view")


def test_scaled_adapters_merge_in_order(tiny_model_root: Path, tmp_path: Path) -> None:
    source = save_tiny_model("llama", tiny_model_root)
    model, adapters = load_float32(source), []
    for seed, (name, scale) in enumerate([("alpha", -0.5), ("dora", 2), ("saved-modules", 0.25)]):
        adapted = save_adapter(model, VARIANTS[name], tmp_path / name, seed)
        for module in adapted.modules():
            if hasattr(module, "scale_layer"):
                module.scale_layer(scale)
        model = adapted.merge_and_unload()
        adapters.append(f"{tmp_path / name}:{scale}")
    assert_view_equals(model, source, adapters, tmp_path / "view")


def test_adapter_with_one_module_per_expert(tiny_model_root: Path, tmp_path: Path) -> None:
    """With transformers 4, each expert was a module. PEFT converts such adapters at load."""
    source, adapter = save_tiny_model("mixtral", tiny_model_root), tmp_path / "adapter"
    LoraConfig(r=4, target_modules=["w1", "w2", "w3"]).save_pretrained(str(adapter))
    torch.manual_seed(1)
    factors = {}
    for name, weight in load_file(source / "model.safetensors").items():
        if ".experts." in name:
            prefix = "base_model.model." + name.removesuffix(".weight")
            factors[prefix + ".lora_A.weight"] = 0.05 * torch.randn(4, weight.shape[1])
            factors[prefix + ".lora_B.weight"] = 0.05 * torch.randn(weight.shape[0], 4)
    save_file(factors, adapter / "adapter_model.safetensors")
    merged = PeftModel.from_pretrained(load_float32(source), adapter).merge_and_unload()
    assert_view_equals(merged, source, [str(adapter)], tmp_path / "view")
