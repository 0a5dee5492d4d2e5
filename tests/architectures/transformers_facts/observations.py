"""Describes the weight matrices of a model on the meta device as plain data."""

import re
from collections import defaultdict
from typing import Any

import torch
from torch import nn
from transformers.modeling_layers import GradientCheckpointingLayer
from transformers.pytorch_utils import Conv1D

from .configs import walk_configs
from .name_patterns import get_pattern
from .weight_access import find_forward_accesses, find_init_accesses


def is_expert_container(module: Any) -> bool:
    return bool(re.search(r"(?<!Shared)Experts$|ExpertGLU$", type(module).__name__))


def get_kind(module: Any, leaf: str, tensor: Any) -> str:
    if isinstance(module, nn.Linear) and leaf == "weight":
        return "linear" if type(module) is nn.Linear else "linear-subclass"
    if isinstance(module, nn.Embedding | nn.EmbeddingBag):
        return "embedding"
    if isinstance(module, Conv1D):
        return "conv1d"
    if isinstance(
        module, nn.Conv1d | nn.ConvTranspose1d | nn.utils.parametrize.ParametrizationList
    ):
        return "convolution"
    if "Expert" in type(module).__name__ and "bias" not in leaf:
        return "expert-stack"
    return "parameter"


def describe_ancestor(name: str, module: Any, parent: Any) -> dict[str, Any]:
    is_list = isinstance(parent, nn.ModuleList | nn.Sequential)
    return {
        "name": name,
        "class": type(module).__name__,
        "is_layer": isinstance(module, GradientCheckpointingLayer)
        or (is_list and bool(module._modules)),
        "is_experts": is_expert_container(module) or name == "experts",
        "has_experts": any(
            key == "experts" or is_expert_container(child) for key, child in module._modules.items()
        ),
    }


def find_config_path(modules: list[Any], configs: list[tuple[str, Any]]) -> str:
    """Returns the path of the innermost sub-config that any of modules was built from."""
    result = ""
    for module in modules:
        config = vars(module).get("config")
        paths = [path for path, candidate in configs if candidate is config]
        paths = paths or [path for path, candidate in configs if type(candidate) is type(config)]
        if paths and not f"{result}.".startswith(f"{paths[0]}.") and paths[0]:
            result = paths[0]
    return result


def find_tied_names(model: Any, tensors: dict[str, Any]) -> dict[str, str]:
    """Maps each tensor name that save_pretrained omits to the name that holds its values."""
    tied = dict(model.get_expanded_tied_weights_keys(all_submodels=True))
    names_by_id = defaultdict(list)
    for name, tensor in tensors.items():
        names_by_id[id(tensor)].append(name)
    for names in names_by_id.values():
        owner, *aliases = sorted(names, key=lambda name: name in tied)
        tied |= {alias: owner for alias in aliases if alias not in tied}
    return {name: owner for name, owner in tied.items() if name in tensors and name != owner}


def observe_model(model: Any, check_init: bool) -> dict[str, dict[str, Any]]:
    """Maps the pattern of each loaded tensor with 2 or 3 dimensions to its description."""
    tensors = model.state_dict(keep_vars=True)
    modules = dict(model.named_modules(remove_duplicate=False))
    configs = list(walk_configs(model.config))
    tied = find_tied_names(model, tensors)
    init_accesses = find_init_accesses(model) if check_init else set()
    fp32_patterns = {*(model._keep_in_fp32_modules or ())}
    strict_patterns = {*(model._keep_in_fp32_modules_strict or ())}
    optional_patterns = model._keys_to_ignore_on_load_missing or ()
    try:
        output_embeddings = model.get_output_embeddings()
    except (AttributeError, NotImplementedError):
        output_embeddings = None

    result: dict[str, dict[str, Any]] = {}
    for name, tensor in tensors.items():
        if not torch.is_tensor(tensor) or tensor.ndim not in (2, 3):
            continue
        pattern = get_pattern(name)
        if pattern not in result:
            *parts, leaf = name.split(".")
            chain = [modules[".".join(parts[:depth])] for depth in range(len(parts) + 1)]
            module, siblings = chain[-1], chain[-2].children() if parts else ()
            enclosing = [(".".join(parts[depth:]), chain[depth]) for depth in range(len(parts))]
            result[pattern] = {
                "kind": get_kind(module, leaf, tensor),
                "shape": list(tensor.shape),
                "ancestors": list(map(describe_ancestor, ["", *parts], chain, [None, *chain])),
                "sibling_shapes": [
                    list(other.weight.shape)
                    for other in siblings
                    if isinstance(other, nn.Linear | Conv1D) and other is not module
                ],
                "config_path": find_config_path(chain, configs),
                "in_base_model": any(ancestor is model.base_model for ancestor in chain),
                "is_output_embeddings": any(ancestor is output_embeddings for ancestor in chain),
                "keep_in_fp32": any(re.search(entry, name) for entry in fp32_patterns),
                "keep_in_fp32_strict": any(re.search(entry, name) for entry in strict_patterns),
                "optional": any(re.search(entry, name) for entry in optional_patterns),
                "init_reads_weight": id(module) in init_accesses,
                "forward_reads_weight": find_forward_accesses(enclosing),
                "expert_flags": {
                    key: vars(module)[key]
                    for key in ("is_transposed", "is_concatenated", "has_gate", "has_bias")
                    if key in vars(module)
                },
                "tied_to": [],
            }
        if name in tied and get_pattern(tied[name]) not in result[pattern]["tied_to"]:
            result[pattern]["tied_to"].append(get_pattern(tied[name]))
    return result
