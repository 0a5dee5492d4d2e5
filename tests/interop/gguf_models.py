"""Tiny random models whose settings exercise each transform of a GGUF view."""

import copy
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file, save_file

from qfs_cli import run_qfs
from tiny_models import build_tiny_config

CASE_DIRECTORY = Path(__file__).parent.parent / "testdata" / "gguf-cases"


@dataclass(frozen=True)
class ModelSpec:
    class_name: str
    # The case that provides the tokenizer files.
    tokenizer_case: str
    config: dict[str, Any]
    # If set, the checkpoint is this qfs view of the model.
    view: str = ""
    has_stacked_experts: bool = False
    has_mtp_layer: bool = False
    # True if llama.cpp ignores a setting, so that the converter's file computes another model.
    corrects_converter: bool = False


def describe_rope(rope_type: str, **settings: Any) -> dict[str, Any]:
    return {"rope_parameters": {"rope_type": rope_type, "rope_theta": 5000.0} | settings}


YARN = {"factor": 8.0, "original_max_position_embeddings": 256}
GROUPED_HEADS = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 96}
LLAMA = (
    GROUPED_HEADS
    | {"attention_bias": True, "mlp_bias": True}
    | describe_rope("llama3", low_freq_factor=1.0, high_freq_factor=4.0, **YARN)
)
MISTRAL = GROUPED_HEADS | {"sliding_window": None}
MINISTRAL = (
    GROUPED_HEADS
    | {"max_position_embeddings": 128}
    | describe_rope(
        "yarn",
        factor=8.0,
        original_max_position_embeddings=16,
        mscale=1.0,
        mscale_all_dim=1.0,
        llama_4_scaling_beta=0.5,
    )
)
QWEN3_MOE = {"norm_topk_prob": True, "max_position_embeddings": 2048} | describe_rope(
    "yarn", **YARN
)
HYBRID = {
    "num_hidden_layers": 4,
    "head_dim": 256,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 64,
    "linear_value_head_dim": 64,
}
GEMMA = {"num_hidden_layers": 6, "query_pre_attn_scalar": 128, "sliding_window": 8}
GEMMA_TEXT = GEMMA | {
    "sliding_window_pattern": 3,
    "rope_scaling": {"rope_type": "linear", "factor": 8},
}
LATENT = {"num_key_value_heads": 2, "head_dim": 64, "qk_nope_head_dim": 96, "v_head_dim": 64}
DEEPSEEK_V2 = (
    LATENT
    | {"q_lora_rank": None, "max_position_embeddings": 2048}
    | describe_rope("yarn", mscale=0.707, mscale_all_dim=0.707, **YARN)
)
# The converter needs these keys, which releases have and transformers does not always write.
DEEPSEEK_V3 = LATENT | {"scoring_func": "sigmoid", "first_k_dense_replace": 1}
ROUTED_GROUPS = {"n_routed_experts": 12, "n_group": 3, "topk_group": 2, "num_experts_per_tok": 3}
GPT_OSS = {"sliding_window": 8, "max_position_embeddings": 2048} | describe_rope("yarn", **YARN)
# These are the rope settings and head sizes of Kimi K2's release.
KIMI_K2 = (
    DEEPSEEK_V3
    | {"qk_nope_head_dim": 128, "max_position_embeddings": 131072}
    | describe_rope(
        "yarn",
        rope_theta=50000.0,
        factor=32.0,
        original_max_position_embeddings=4096,
        beta_fast=1.0,
        beta_slow=1.0,
        mscale=1.0,
        mscale_all_dim=1.0,
    )
)
LLAMA_YARN = {"max_position_embeddings": 2048} | describe_rope(
    "yarn", beta_fast=4.0, truncate=False, attention_factor=0.9, **YARN
)
QWEN3_YARN = {"max_position_embeddings": 2048} | describe_rope(
    "yarn", beta_fast=16.0, beta_slow=0.5, attention_factor=0.9, **YARN
)

# A key is a model type, and optionally a hyphen and a variant.
GGUF_MODELS = {
    "llama": ModelSpec("LlamaForCausalLM", "llama", LLAMA),
    "llama-fp8": ModelSpec("LlamaForCausalLM", "llama", LLAMA, view="fp8-block128"),
    "llama-yarn": ModelSpec("LlamaForCausalLM", "llama", LLAMA_YARN, corrects_converter=True),
    "mistral": ModelSpec("MistralForCausalLM", "mixtral", MISTRAL),
    "mistral3": ModelSpec("Mistral3ForConditionalGeneration", "mixtral", MISTRAL),
    "ministral3": ModelSpec("Ministral3ForCausalLM", "mixtral", MINISTRAL),
    "mixtral": ModelSpec("MixtralForCausalLM", "mixtral", {}),
    "qwen2": ModelSpec("Qwen2ForCausalLM", "qwen2", {"tie_word_embeddings": True}),
    "qwen2_moe": ModelSpec("Qwen2MoeForCausalLM", "qwen2", {}),
    "qwen3": ModelSpec("Qwen3ForCausalLM", "qwen3", GROUPED_HEADS),
    "qwen3-yarn": ModelSpec("Qwen3ForCausalLM", "qwen3", QWEN3_YARN, corrects_converter=True),
    "qwen3_moe": ModelSpec("Qwen3MoeForCausalLM", "qwen3", QWEN3_MOE, has_stacked_experts=True),
    "qwen3_next": ModelSpec("Qwen3NextForCausalLM", "qwen3", HYBRID),
    "qwen3_5": ModelSpec("Qwen3_5ForConditionalGeneration", "qwen3", HYBRID, has_mtp_layer=True),
    "qwen3_5_text-fp8": ModelSpec("Qwen3_5ForCausalLM", "qwen3", HYBRID, view="fp8-block128"),
    "qwen3_5_text-int4": ModelSpec("Qwen3_5ForCausalLM", "qwen3", HYBRID, view="int4"),
    "qwen3_5_moe": ModelSpec(
        "Qwen3_5MoeForConditionalGeneration", "qwen3", HYBRID, has_stacked_experts=True
    ),
    "gemma3": ModelSpec("Gemma3ForConditionalGeneration", "gemma3", GEMMA),
    "gemma3_text": ModelSpec("Gemma3ForCausalLM", "gemma3", GEMMA_TEXT),
    "llava": ModelSpec("LlavaForConditionalGeneration", "llama", {}),
    "deepseek_v2": ModelSpec("DeepseekV2ForCausalLM", "deepseek_v3", DEEPSEEK_V2),
    "deepseek_v3": ModelSpec("DeepseekV3ForCausalLM", "deepseek_v3", DEEPSEEK_V3 | ROUTED_GROUPS),
    "deepseek_v3-fp8": ModelSpec(
        "DeepseekV3ForCausalLM", "deepseek_v3", DEEPSEEK_V3, view="fp8-block128"
    ),
    "deepseek_v3-kimi": ModelSpec(
        "DeepseekV3ForCausalLM", "deepseek_v3", KIMI_K2, corrects_converter=True
    ),
    "glm4_moe": ModelSpec("Glm4MoeForCausalLM", "glm4_moe", {"head_dim": 128, "use_qk_norm": True}),
    "glm4_moe_lite": ModelSpec("Glm4MoeLiteForCausalLM", "glm4_moe", DEEPSEEK_V3),
    "gpt_oss": ModelSpec("GptOssForCausalLM", "llama", GPT_OSS),
    "gpt_oss-mxfp4": ModelSpec("GptOssForCausalLM", "llama", GPT_OSS, view="mxfp4"),
}


def build_model(name: str) -> transformers.PreTrainedModel:
    """Returns a BF16 model in which every tensor has a visible effect on the logits."""
    spec = GGUF_MODELS[name]
    config = build_tiny_config(name.partition("-")[0], copy.deepcopy(spec.config))
    torch.manual_seed(0)
    model = getattr(transformers, spec.class_name)(config)
    for tensor_name, tensor in model.state_dict().items():
        if tensor.ndim == 1 or "conv1d" in tensor_name or tensor_name.endswith("bias"):
            tensor.add_(torch.randn_like(tensor) * 0.2)
        else:
            tensor.normal_(std=0.06)
    return model.to(torch.bfloat16)


def add_mtp_layer(shard: Path, hidden_size: int) -> None:
    """Adds the tensors that Qwen3.5's releases have and transformers does not save."""
    tensors = load_file(shard)
    for name, tensor in list(tensors.items()):
        if "language_model.layers.3." in name:
            tensors["mtp.layers.0." + name.partition("layers.3.")[2]] = tensor.flip(0)
    tensors["mtp.fc.weight"] = torch.randn(hidden_size, 2 * hidden_size).bfloat16()
    for name in ["norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden"]:
        tensors[f"mtp.{name}.weight"] = torch.randn(hidden_size).bfloat16()
    save_file(tensors, shard, {"format": "pt"})


def save_model(name: str, parent_directory: Path) -> Path:
    spec, model = GGUF_MODELS[name], build_model(name)
    directory = parent_directory / "original"
    model.save_pretrained(directory, save_original_format=not spec.has_stacked_experts)
    if spec.has_mtp_layer:
        add_mtp_layer(directory / "model.safetensors", model.config.get_text_config().hidden_size)
    for path in (CASE_DIRECTORY / spec.tokenizer_case / "source").iterdir():
        if not path.name.startswith("model") and not (directory / path.name).exists():
            shutil.copy(path, directory)
    if not spec.view:
        return directory
    run_qfs("export", directory, parent_directory / spec.view, "--view", spec.view)
    return parent_directory / spec.view
