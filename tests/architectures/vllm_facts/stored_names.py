"""Lists the names and shapes of the weight matrices in an architecture's checkpoints."""

import copy
import re
from typing import Any

import torch
from transformers.core_model_loading import revert_weight_conversion
from vllm.model_executor.layers.fused_moe import RoutedExperts
from vllm.model_executor.layers.linear import LinearBase
from vllm.model_executor.layers.vocab_parallel_embedding import VocabParallelEmbedding

from config_tables import (
    EXPERT_NAMES,
    MISNAMED_ON_SAVE,
    RELEASED_NAMES,
    TRANSPOSED_RELEASES,
    WEIGHT_STACK_RELEASES,
)
from configs import get_transformers_class

Shapes = dict[str, tuple[int, ...]]


def to_pattern(name: str) -> str:
    """Replaces each dot-separated number with `#`, also in an escaped regex."""
    return re.sub(r"(?<![^.])\d+(?=\\?\.|\$?$)", "#", name)


def select_matrices(shapes: Shapes) -> Shapes:
    return {
        name: shape
        for name, shape in shapes.items()
        if (len(shape) == 2 and name.endswith(".weight"))
        or (len(shape) == 3 and re.search("expert|moe", name) and "bias" not in name)
        or (len(shape) == 2 and re.search(r"experts\.mlp\.\w+$|proj_weight$", name))
    }


def list_transformers_names(model_class: Any, config: Any) -> dict[str, Shapes]:
    """Returns what save_pretrained writes, with and without save_original_format."""
    with torch.device("meta"):
        model = model_class(copy.deepcopy(config))
    tied_names = getattr(model, "all_tied_weights_keys", {})
    in_memory = {
        name: value for name, value in model.state_dict().items() if name not in tied_names
    }
    formats = {"original": revert_weight_conversion(model, dict(in_memory)), "module": in_memory}
    return {
        format_name: {name: tuple(value.shape) for name, value in tensors.items()}
        for format_name, tensors in formats.items()
    }


def to_released_format(model_type: str, shapes: Shapes) -> Shapes:
    released = {}
    for name, shape in shapes.items():
        for pattern, replacement in RELEASED_NAMES:
            name = re.sub(pattern, replacement, name)
        is_transposed = model_type in TRANSPOSED_RELEASES and len(shape) == 3
        released[name] = (shape[0], shape[2], shape[1]) if is_transposed else shape
    return released


def list_formats(architecture: str, config_json: dict[str, Any]) -> dict[str, Shapes]:
    """Returns all tensors by format name, or no formats if transformers lacks architecture."""
    model_class = get_transformers_class(architecture)
    if model_class is None:
        return {}
    config_class = model_class.config_class
    config = config_class.from_dict(config_class._decode_special_floats(copy.deepcopy(config_json)))
    formats = list_transformers_names(model_class, config)
    released = to_released_format(config_class.model_type, formats["original"])
    if config_class.model_type in MISNAMED_ON_SAVE:
        formats["original"] = released
    return formats if released == formats["original"] else {"released": released} | formats


def unmap_name(model: Any, name: str) -> str:
    """Inverts the first prefix rule of the model's mapper that can have produced name."""
    mapper = getattr(model, "hf_to_vllm_mapper", None)
    for old, new in mapper.orig_to_new_prefix.items() if mapper else ():
        if new and name.startswith(new):
            return str(old + name.removeprefix(new))
    return name


def infer_names(model_type: str, model: Any) -> Shapes:
    """Derives candidate names from vLLM's layers, for a type that transformers lacks."""
    packed: dict[str, list[str]] = {}
    for module in model.modules():
        packed |= getattr(module, "packed_modules_mapping", None) or {}
    packed.setdefault("qkv_proj", ["q_proj", "k_proj", "v_proj"])
    packed.setdefault("gate_up_proj", ["gate_proj", "up_proj"])
    shapes: Shapes = {}
    for name, layer in model.named_modules():
        parent, _, leaf = name.rpartition(".")
        if isinstance(layer, RoutedExperts):
            expert_count, hidden_size, intermediate_size = layer.w2_weight.shape
            if model_type in WEIGHT_STACK_RELEASES:
                parent = parent.removesuffix(".experts")
                up_shape = (expert_count, intermediate_size, hidden_size)
                shapes[f"{parent}.gate_proj"] = shapes[f"{parent}.up_proj"] = up_shape
                shapes[f"{parent}.down_proj"] = (expert_count, hidden_size, intermediate_size)
                continue
            names = layer.ckpt_gate_proj_name, layer.ckpt_up_proj_name, layer.ckpt_down_proj_name
            gate_name, up_name, down_name = EXPERT_NAMES.get(model_type, names)
            for index in range(expert_count):
                for projection in filter(None, [gate_name, up_name]):
                    shapes[f"{parent}.{index}.{projection}"] = (intermediate_size, hidden_size)
                shapes[f"{parent}.{index}.{down_name}"] = (hidden_size, intermediate_size)
        elif isinstance(layer, LinearBase | torch.nn.Linear | VocabParallelEmbedding):
            shape = tuple(layer.weight.shape)
            row_counts = getattr(layer, "output_sizes", [])
            if len(row_counts) == len(packed.get(leaf, [])) > 1:
                for part, row_count in zip(packed[leaf], row_counts, strict=True):
                    shapes[f"{parent}.{part}"] = (row_count, shape[1])
            else:
                shapes[name] = (getattr(layer, "org_vocab_size", shape[0]), *shape[1:])
    if model_type in WEIGHT_STACK_RELEASES:
        # Their shared expert is stored beside the MoE block, and vLLM moves it inside.
        shapes = {name.replace(".moe.share_", ".share_"): shape for name, shape in shapes.items()}
    return {unmap_name(model, name + ".weight"): shape for name, shape in shapes.items()}
