"""Saves a tiny random BF16 checkpoint of a model type."""

import shutil
from pathlib import Path
from typing import Any

import torch
import transformers

from .configs import create_config
from .model_classes import build_meta_model, sort_class_names

MAX_PARAMETER_COUNT = 60_000_000
# Without these, the default config of the model type has no experts.
TINY_FEATURES: dict[str, dict[str, Any]] = {
    "gemma4": {"enable_moe_block": True},
    "gemma4_text": {"enable_moe_block": True},
}


def build_tiny_model(model_type: str) -> Any:
    class_name = sort_class_names(model_type)[0]
    config = create_config(model_type, "tiny", TINY_FEATURES.get(model_type))
    meta_model = build_meta_model(class_name, config)
    if (parameter_count := meta_model.num_parameters()) > MAX_PARAMETER_COUNT:
        raise ValueError(f"{parameter_count} parameters exceed {MAX_PARAMETER_COUNT}")
    torch.default_generator.manual_seed(0)
    model = getattr(transformers, class_name)(meta_model.config)
    for parameter in model.parameters():
        # A zero or constant matrix would hide a missing scale.
        if parameter.ndim > 1 and parameter.is_floating_point() and not parameter.std() > 0:
            parameter.data.normal_(std=0.02)
    return model.to(torch.bfloat16)


def save_tiny_checkpoint(model_type: str, cache_directory: Path) -> Path:
    directory = cache_directory / model_type
    if not directory.exists():
        partial_directory = cache_directory / f"{model_type}.partial"
        shutil.rmtree(partial_directory, ignore_errors=True)
        build_tiny_model(model_type).save_pretrained(partial_directory)
        partial_directory.rename(directory)
    return directory
