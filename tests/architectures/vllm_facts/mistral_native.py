"""Tiny checkpoints in Mistral's native format, which transformers cannot write."""

import json
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file

HIDDEN, INTERMEDIATE, VOCABULARY, RANK, EXPERT_COUNT = 256, 384, 512, 128, 4
DENSE: dict[str, Any] = {
    "dim": HIDDEN,
    "hidden_dim": INTERMEDIATE,
    "vocab_size": VOCABULARY,
    "n_layers": 2,
    "n_heads": 2,
    "n_kv_heads": 2,
    "head_dim": 128,
    "norm_eps": 1e-5,
    "rope_theta": 1e6,
    "max_position_embeddings": 128,
}
MOE = {"num_experts": EXPERT_COUNT, "num_experts_per_tok": 2}
LARGE_MOE = MOE | {
    "expert_hidden_dim": INTERMEDIATE,
    "first_k_dense_replace": 1,
    "num_expert_groups": 1,
    "num_expert_groups_per_tok": 1,
    "num_shared_experts": 1,
    "route_every_n": 1,
    "routed_scale": 1.0,
}
LATENT = {
    "q_lora_rank": RANK,
    "kv_lora_rank": RANK,
    "qk_nope_head_dim": 128,
    "qk_rope_head_dim": 128,
    "v_head_dim": 128,
    "llama_4_scaling": {"original_max_position_embeddings": 128, "beta": 0.1},
}
# The contents of params.json, by the architecture that vLLM derives from them.
PARAMS: dict[str, dict[str, Any]] = {
    "MistralForCausalLM": DENSE,
    "MistralLarge3ForCausalLM": DENSE | LATENT | {"moe": LARGE_MOE},
}


def list_mlp_shapes(parent: str) -> dict[str, tuple[int, ...]]:
    up_shape = (INTERMEDIATE, HIDDEN)
    return {f"{parent}.w1": up_shape, f"{parent}.w2": up_shape[::-1], f"{parent}.w3": up_shape}


def list_shapes(params: dict[str, Any]) -> dict[str, tuple[int, ...]]:
    shapes: dict[str, tuple[int, ...]] = {"norm": (HIDDEN,)}
    shapes["tok_embeddings"] = shapes["output"] = (VOCABULARY, HIDDEN)
    for index in range(params["n_layers"]):
        layer: dict[str, tuple[int, ...]] = {"attention.wo": (HIDDEN, HIDDEN)}
        layer["attention_norm"] = layer["ffn_norm"] = (HIDDEN,)
        if "q_lora_rank" in params:
            layer["attention.wq_a"] = (RANK, HIDDEN)
            layer["attention.wkv_a_with_mqa"] = (RANK + params["qk_rope_head_dim"], HIDDEN)
            layer["attention.wq_b"] = layer["attention.wkv_b"] = (2 * HIDDEN, RANK)
            layer["attention.q_a_norm"] = layer["attention.kv_a_norm"] = (RANK,)
        else:
            layer |= {f"attention.w{part}": (HIDDEN, HIDDEN) for part in "qkv"}
        if "moe" in params and index > 0:
            layer |= list_mlp_shapes("shared_experts") | {"gate": (EXPERT_COUNT, HIDDEN)}
            for expert_index in range(EXPERT_COUNT):
                layer |= list_mlp_shapes(f"experts.{expert_index}")
        else:
            layer |= list_mlp_shapes("feed_forward")
        shapes |= {f"layers.{index}.{name}": shape for name, shape in layer.items()}
    return {name + ".weight": shape for name, shape in shapes.items()}


def save_checkpoint(architecture: str, directory: Path) -> None:
    generator = torch.Generator().manual_seed(0)
    tensors = {
        name: (0.02 * torch.randn(shape, generator=generator)).bfloat16()
        for name, shape in list_shapes(PARAMS[architecture]).items()
    }
    save_file(tensors, directory / "consolidated.safetensors")
    (directory / "params.json").write_text(json.dumps(PARAMS[architecture]))
