"""Tiny random models of every family, built and saved by transformers itself."""

import inspect
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file, save_file
from transformers import CONFIG_MAPPING, PreTrainedConfig

transformers.logging.disable_progress_bar()

VOCAB_SIZE = 512

# Each config class receives only the fields that it declares. Neither hidden_size nor
# intermediate_size is 1x or 2x the other, so the shape identifies transposed stacked experts.
TEXT_CONFIG: dict[str, Any] = {
    "vocab_size": VOCAB_SIZE,
    "vocab_size_per_layer_input": VOCAB_SIZE,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "hidden_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 128,
    "intermediate_size": 384,
    "intermediate_size_mlp": 384,
    "dense_intermediate_size": 384,
    "moe_intermediate_size": 384,
    "shared_expert_intermediate_size": 384,
    "shared_intermediate_size": 384,
    "num_experts": 4,
    "num_local_experts": 4,
    "n_routed_experts": 4,
    "num_experts_per_tok": 4,  # Every expert runs, so rounding cannot change the routing.
    "n_group": 1,
    "topk_group": 1,
    "first_k_dense_replace": 1,
    "q_lora_rank": 128,
    "kv_lora_rank": 128,
    "index_n_heads": 2,
    "linear_num_key_heads": 1,
    "linear_num_value_heads": 2,
    "linear_num_heads": 2,
}
VISION_CONFIG: dict[str, Any] = {
    "hidden_size": 128,
    "embed_dim": 128,
    "intermediate_size": 256,
    "out_hidden_size": 256,
    "projection_intermediate_size": 256,
    "depth": 1,
    "num_hidden_layers": 1,
    "num_heads": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "deepstack_visual_indexes": [0],
    "fullatt_block_indexes": [0],
    "vision_output_dim": 256,
    "projector_input_dim": 256,
    "projector_output_dim": 256,
    "position_embedding_size": 64,
}
TOP_LEVEL_CONFIG: dict[str, Any] = {"projection_hidden_size": 128, "projector_hidden_size": 256}

MLA_CONFIG = {"num_key_value_heads": 2, "head_dim": 64}
# Released configs have keys, such as topk_method, that vLLM reads and transformers does not write.
ROUTER_BIAS_CONFIG = {"topk_method": "noaux_tc", "first_k_dense_replace": 1}
BLOCK_ALIGNED_MLA_CONFIG = ROUTER_BIAS_CONFIG | {"num_key_value_heads": 2, "qk_rope_head_dim": 128}
HYBRID_ATTENTION_CONFIG = {"layer_types": ["linear_attention", "full_attention"]}
SLIDING_WINDOW_CONFIG = {"layer_types": ["sliding_attention", "full_attention"]}
DENSE_FIRST_LAYER_CONFIG = {"mlp_layer_types": ["dense", "sparse"]}

# Maps each model type to its class name and its overrides of TEXT_CONFIG.
MODEL_SPECS: dict[str, tuple[str, dict[str, Any]]] = {
    "llama": ("LlamaForCausalLM", {}),
    "llama4": ("Llama4ForConditionalGeneration", {"interleave_moe_layer_step": 2}),
    "mistral": ("MistralForCausalLM", {}),
    "mistral3": ("Mistral3ForConditionalGeneration", {}),
    "mistral4": ("Mistral4ForCausalLM", {"num_key_value_heads": 2}),
    "mixtral": ("MixtralForCausalLM", {}),
    "qwen2": ("Qwen2ForCausalLM", {}),
    "qwen2_moe": ("Qwen2MoeForCausalLM", {}),
    "qwen2_vl": ("Qwen2VLForConditionalGeneration", {}),
    "qwen2_5_vl": ("Qwen2_5_VLForConditionalGeneration", {}),
    "qwen3": ("Qwen3ForCausalLM", {"tie_word_embeddings": True}),
    "qwen3_moe": ("Qwen3MoeForCausalLM", {}),
    "qwen3_next": ("Qwen3NextForCausalLM", HYBRID_ATTENTION_CONFIG),
    "qwen3_vl": ("Qwen3VLForConditionalGeneration", {}),
    "qwen3_vl_moe": ("Qwen3VLMoeForConditionalGeneration", {"norm_topk_prob": True}),
    "qwen3_5": ("Qwen3_5ForConditionalGeneration", HYBRID_ATTENTION_CONFIG | {"head_dim": 256}),
    "qwen3_5_moe": (
        "Qwen3_5MoeForConditionalGeneration",
        HYBRID_ATTENTION_CONFIG | {"head_dim": 256},
    ),
    "deepseek_v2": ("DeepseekV2ForCausalLM", MLA_CONFIG),
    "deepseek_v3": ("DeepseekV3ForCausalLM", BLOCK_ALIGNED_MLA_CONFIG),
    "deepseek_v32": ("DeepseekV32ForCausalLM", BLOCK_ALIGNED_MLA_CONFIG),
    "deepseek_v4": (
        "DeepseekV4ForCausalLM",
        {
            "o_groups": 2,
            "o_lora_rank": 128,
            "layer_types": ["heavily_compressed_attention", "compressed_sparse_attention"],
            "mlp_layer_types": ["hash_moe", "moe"],
        },
    ),
    "glm": ("GlmForCausalLM", {}),
    "glm4": ("Glm4ForCausalLM", {}),
    "glm4_moe": ("Glm4MoeForCausalLM", {"head_dim": 128}),
    "glm4_moe_lite": ("Glm4MoeLiteForCausalLM", MLA_CONFIG | ROUTER_BIAS_CONFIG),
    "glm4v_moe": ("Glm4vMoeForConditionalGeneration", {"head_dim": 128, "use_qk_norm": False}),
    "glm_moe_dsa": ("GlmMoeDsaForCausalLM", BLOCK_ALIGNED_MLA_CONFIG),
    "kimi_k25": ("Kimi_K25ForConditionalGeneration", BLOCK_ALIGNED_MLA_CONFIG),
    "kimi_linear": (
        "KimiLinearForCausalLM",
        BLOCK_ALIGNED_MLA_CONFIG
        | HYBRID_ATTENTION_CONFIG
        | DENSE_FIRST_LAYER_CONFIG
        | {"q_lora_rank": None, "num_experts_per_token": 4},
    ),
    "minimax": ("MiniMaxForCausalLM", {"num_key_value_heads": 2}),
    "minimax_m2": (
        "MiniMaxM2ForCausalLM",
        {"rotary_dim": 128, "scoring_func": "sigmoid", "use_routing_bias": True},
    ),
    "minimax_m3_vl": ("MiniMaxM3SparseForConditionalGeneration", DENSE_FIRST_LAYER_CONFIG),
    "gemma": ("GemmaForCausalLM", {}),
    "gemma2": ("Gemma2ForCausalLM", {}),
    "gemma3": ("Gemma3ForConditionalGeneration", SLIDING_WINDOW_CONFIG),
    "gemma3n_text": ("Gemma3nForCausalLM", SLIDING_WINDOW_CONFIG | {"num_kv_shared_layers": 0}),
    "gemma4": (
        "Gemma4ForConditionalGeneration",
        SLIDING_WINDOW_CONFIG | {"enable_moe_block": True, "top_k_experts": 4},
    ),
    "phi": ("PhiForCausalLM", {}),
    "phi3": ("Phi3ForCausalLM", {}),
    "phimoe": ("PhimoeForCausalLM", {"num_experts": 2, "num_experts_per_tok": 2}),
    "gpt_oss": ("GptOssForCausalLM", {}),
    "t5": (
        "T5ForConditionalGeneration",
        {"d_model": 256, "d_ff": 384, "num_heads": 4, "num_layers": 1},
    ),
}
# The last two use the expert layout of the released checkpoints, which differs from transformers'.
MODEL_FAMILIES = [*MODEL_SPECS, "qwen3_5_moe-stacked", "qwen3_vl_moe-transposed"]


def filter_config_fields(
    config_class: type[PreTrainedConfig], values: dict[str, Any]
) -> dict[str, Any]:
    fields = inspect.signature(config_class.__init__).parameters
    return {key: value for key, value in values.items() if key in fields}


def build_tiny_config(model_type: str, overrides: dict[str, Any] | None = None) -> PreTrainedConfig:
    config_class = CONFIG_MAPPING[model_type]
    overrides = MODEL_SPECS[model_type][1] if overrides is None else overrides
    if "text_config" not in config_class.sub_configs:
        return config_class(**filter_config_fields(config_class, TEXT_CONFIG) | overrides)
    default_config = config_class()
    text_config_class = type(default_config.text_config)
    vision_config_class = (
        type(default_config.vision_config)
        if default_config.vision_config
        else config_class.sub_configs["vision_config"]
    )
    return config_class(
        text_config=text_config_class(
            **filter_config_fields(text_config_class, TEXT_CONFIG) | overrides
        ),
        vision_config=vision_config_class(
            **filter_config_fields(vision_config_class, VISION_CONFIG)
        ),
        **filter_config_fields(config_class, TOP_LEVEL_CONFIG),
    )


def transpose_stacked_experts(shard: Path) -> None:
    tensors = load_file(shard)
    for name in tensors:
        if ".experts." in name:
            tensors[name] = tensors[name].transpose(1, 2).contiguous()
    save_file(tensors, shard, {"format": "pt"})


def save_tiny_model(family: str, parent_directory: Path) -> Path:
    """Returns the family's BF16 checkpoint directory, creating it on the first call."""
    directory = parent_directory / family
    if directory.exists():
        return directory
    model_type, _, expert_layout = family.partition("-")
    torch.manual_seed(0)
    model = getattr(transformers, MODEL_SPECS[model_type][0])(build_tiny_config(model_type))
    model.to(torch.bfloat16).save_pretrained(
        directory, save_original_format=expert_layout != "stacked"
    )
    if expert_layout == "transposed":
        transpose_stacked_experts(directory / "model.safetensors")
    return directory
