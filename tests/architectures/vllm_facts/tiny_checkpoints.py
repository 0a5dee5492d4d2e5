"""Saves tiny random BF16 checkpoints, with the first config and names that vLLM loads."""

import json
import math
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from vllm.model_executor.layers.fused_moe import RoutedExperts
from vllm.model_executor.layers.linear import LinearBase
from vllm.model_executor.layers.vocab_parallel_embedding import VocabParallelEmbedding

import configs
from config_tables import FOUR_LAYER_TYPES
from construction import construct_model, create_engine_config
from decoding import AUXILIARY
from isolation import describe_error
from stored_names import Shapes, infer_names, list_formats, unmap_name
from tiny_configs import halve_layers, shrink_dimensions
from verification import Loader, create_loader

MAX_PARAMETER_COUNT = 60_000_000


class SourceRejectedError(Exception):
    """vLLM constructs the model, but does not load its unquantized checkpoint."""


def infer_all_names(model_type: str, model: Any) -> Shapes:
    """Returns the matrices of infer_names, their biases, and all other parameters."""
    shapes = infer_names(model_type, model)
    for name, parameter in model.named_parameters():
        layer_name, _, leaf = name.rpartition(".")
        layer = model.get_submodule(layer_name)
        is_matrix_layer = isinstance(
            layer, LinearBase | RoutedExperts | VocabParallelEmbedding | torch.nn.Linear
        )
        if AUXILIARY.search(name) or (is_matrix_layer and leaf.endswith("weight")):
            continue
        stored_name = unmap_name(model, name)
        if leaf == "bias" and is_matrix_layer and stored_name[:-4] + "weight" not in shapes:
            parent = stored_name.rsplit(".", 2)[0]
            packed = "qkv" if "qkv" in layer_name.rpartition(".")[2] else ("gate", "up")
            for part in packed:
                if shape := shapes.get(f"{parent}.{part}_proj.weight"):
                    shapes[f"{parent}.{part}_proj.bias"] = shape[:1]
        else:
            shapes[stored_name] = tuple(parameter.shape)
    return shapes


def save_random_tensors(shapes: Shapes, directory: Path) -> None:
    generator = torch.Generator().manual_seed(0)
    tensors = {
        name: (0.02 * torch.randn(shape, generator=generator)).bfloat16()
        for name, shape in sorted(shapes.items())
    }
    save_file(tensors, directory / "model.safetensors", {"format": "pt"})


def construct_tiny_model(config_json: dict[str, Any], directory: Path) -> Loader:
    """Writes config.json, with the fields that vLLM misses."""

    def count_parameters(complete_json: dict[str, Any]) -> int:
        complete_json = shrink_dimensions(complete_json) | {"dtype": "bfloat16"}
        (directory / "config.json").write_text(json.dumps(complete_json))
        model = construct_model(create_engine_config(directory), "meta")
        return sum(parameter.numel() for parameter in model.parameters())

    parameter_count, _ = configs.call_with_missing_fields(count_parameters, config_json)
    if parameter_count > MAX_PARAMETER_COUNT:
        raise ValueError(f"{parameter_count} parameters exceed {MAX_PARAMETER_COUNT}")
    return create_loader(directory)


def save_tiny_checkpoint(architecture: str, directory: Path) -> tuple[Loader, dict[str, Any]]:
    """Returns the loaded checkpoint, and its format with the errors of the rejected formats."""
    config_class = configs.get_config_class(architecture)
    config_json = configs.create_variants(architecture, config_class)["default"]
    config_json = shrink_dimensions(config_json)
    if config_class.model_type not in FOUR_LAYER_TYPES:
        config_json = halve_layers(config_json)
    errors: dict[str, str] = {}
    try:
        # vLLM's transformers backend patches transformers' classes, so these are built first.
        formats = list_formats(architecture, config_json)
    except Exception as error:
        formats, errors["transformers"] = {}, describe_error(error)
    if any(name.endswith("e_score_correction_bias") for name in formats.get("module", {})):
        # transformers always has this bias, and vLLM only with the field of released configs.
        config_json = configs.add_field(config_json, "topk_method", "noaux_tc")
    loader = construct_tiny_model(config_json, directory)
    attempts: list[Shapes] = []
    for format_name in [*formats, "inferred"]:
        shapes = formats.get(format_name) or infer_all_names(config_class.model_type, loader.model)
        if shapes in attempts or sum(map(math.prod, shapes.values())) > MAX_PARAMETER_COUNT:
            continue
        attempts.append(shapes)
        save_random_tensors(shapes, directory)
        try:
            loader.load_weights(directory)
        except Exception as error:
            errors[format_name] = describe_error(error)
        else:
            return loader, {"source_format": format_name, "format_errors": errors}
    raise SourceRejectedError(errors)
