"""Runs one forward pass of any model on small generic inputs."""

import inspect
from typing import Any

import torch

TOKENS = torch.arange(3, 11)[None]
# On a CPU, the forward passes of one type with larger images exceed the sweep's timeout.
MAX_CPU_IMAGE_SIZE = 1000


def create_inputs(model: Any) -> dict[str, Any]:
    config, name = model.config, model.main_input_name
    parameters = inspect.signature(model.forward).parameters
    inputs: dict[str, Any] = {}
    torch.default_generator.manual_seed(0)
    if "input_ids" in parameters:
        inputs["input_ids"] = TOKENS
    if name == "pixel_values" or (name == "input_ids" and hasattr(model, "logit_scale")):
        vision_config = getattr(config, "vision_config", config)
        size = getattr(vision_config, "image_size", 64)
        size = (size, size) if isinstance(size, int) else size
        if model.device.type == "cpu" and max(size) > MAX_CPU_IMAGE_SIZE:
            raise ValueError(f"image_size {size} exceeds {MAX_CPU_IMAGE_SIZE}")
        inputs["pixel_values"] = torch.randn(1, getattr(vision_config, "num_channels", 3), *size)
    elif name == "input_values":
        inputs[name] = torch.randn(1, 4000)
    elif name == "input_features" and hasattr(config, "num_mel_bins"):
        inputs[name] = torch.randn(1, config.num_mel_bins, 2 * config.max_source_positions)
    if config.is_encoder_decoder and "decoder_input_ids" in parameters:
        inputs["decoder_input_ids"] = TOKENS
    if "use_cache" in parameters:
        inputs["use_cache"] = False
    for key, value in inputs.items():
        if torch.is_tensor(value):
            dtype = torch.bfloat16 if value.is_floating_point() else value.dtype
            inputs[key] = value.to(model.device, dtype)
    return inputs


@torch.no_grad()
def compute_output(model: Any) -> torch.Tensor:
    """Returns the first floating-point tensor of the model's output."""
    output = model(**create_inputs(model))
    values = output.values() if isinstance(output, dict) else output
    return next(value for value in values if torch.is_tensor(value) and value.is_floating_point())
