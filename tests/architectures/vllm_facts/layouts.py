"""Tests which quantized tensors a quantized layer's loader accepts."""

import re
from typing import Any

from recording import Recording
from schemes import create_meta_tensor, create_quantized_tensors
from stored_names import Shapes
from tracing import trace_load

REQUIRED_PARAMETER = re.compile(r"(w13_|w2_)?weight(_packed|_scale|_scale_inv)?")


def check_layout(recording: Recording, scheme: str, layer_name: str, shapes: Shapes) -> str:
    """Returns "ok", or why loading the quantized form of shapes does not fill the layer."""
    tensors: dict[str, Any] = {}
    for name, shape in shapes.items():
        tensors |= create_quantized_tensors(scheme, name, shape)
    trace, _ = trace_load(recording, tensors)
    unwritten = []
    for name, parameter in recording.model.get_submodule(layer_name).named_parameters():
        regions = {
            (write.offset, write.element_count)
            for write in trace.writes
            if write.parameter_name == f"{layer_name}.{name}"
        }
        if REQUIRED_PARAMETER.fullmatch(name) and sum(n for _, n in regions) < parameter.numel():
            unwritten.append(name)
    if not unwritten:
        # An error after all writes is about the tensors of other layers, which are absent.
        return "ok"
    return f"raises {trace.error}" if trace.error else f"unwritten {' '.join(sorted(unwritten))}"


def is_scale_rejected(recording: Recording, scheme: str, shapes: Shapes) -> bool:
    """Reports whether an unquantized model raises for the quantized form of shapes."""
    unquantized = {name: create_meta_tensor(*shape) for name, shape in shapes.items()}
    quantized: dict[str, Any] = {}
    for name, shape in shapes.items():
        quantized |= create_quantized_tensors(scheme, name, shape)
    error = trace_load(recording, quantized)[0].error
    return error is not None and error != trace_load(recording, unquantized)[0].error


def create_expert_layouts(layer: Any, stored: Shapes) -> dict[str, Shapes]:
    """Returns the unquantized tensors of each layout to test, for the experts in stored."""
    expert_count, hidden_size, intermediate_size = layer.w2_weight.shape
    first_name = min(stored)
    match = re.match(r".*\.experts(?=\.)", first_name)
    parent = (
        match[0] if match else first_name.removesuffix(".weight").rsplit(".", 1)[0] + ".experts"
    )
    up_shape, down_shape = (intermediate_size, hidden_size), (hidden_size, intermediate_size)

    def create_split(gate: str, up: str, down: str) -> Shapes:
        parts = {up: up_shape, down: down_shape}
        if layer.moe_config.is_act_and_mul:
            parts[gate] = up_shape
        return {
            f"{parent}.{index}.{part}.weight": shape
            for index in range(expert_count)
            for part, shape in parts.items()
        }

    stacked = {
        f"{parent}.gate_up_proj": (expert_count, 2 * intermediate_size, hidden_size),
        f"{parent}.down_proj": (expert_count, *down_shape),
    }
    return {
        "stored": stored,
        "split": create_split("gate_proj", "up_proj", "down_proj"),
        "split_w123": create_split("w1", "w3", "w2"),
        "stacked": dict(stacked),
        "stacked_transposed": {name: (e, k, n) for name, (e, n, k) in stacked.items()},
    }
