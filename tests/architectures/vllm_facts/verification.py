"""Loads checkpoints with vLLM's loader and compares the parameters."""

import copy
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from vllm.model_executor.model_loader import get_model_loader

from construction import activate_config, construct_model, create_engine_config
from decoding import decode_parameters

Parameters = dict[str, torch.Tensor]
# All ones is a NaN in every float dtype, and an improbable code in every integer dtype.
POISON_BYTE = 0xFF
# Errors are taken over this many rows, so that one wrong part of a fused matrix is not diluted.
ROW_COUNT = 16
REPORTED_PROBLEM_COUNT = 6


@dataclass
class Loader:
    """A model on the CPU, and the engine config that it was constructed with."""

    config: Any
    model: Any

    def load_weights(self, directory: Path) -> None:
        for parameter in self.model.parameters():
            parameter.data.untyped_storage().fill_(POISON_BYTE)
        model_config = copy.copy(self.config.model_config)
        model_config.model = str(directory)
        with activate_config(self.config):
            get_model_loader(self.config.load_config).load_weights(self.model, model_config)

    def copy_parameters(self) -> Parameters:
        return {name: value.clone() for name, value in decode_parameters(self.model)[0].items()}


def create_loader(directory: Path) -> Loader:
    config = create_engine_config(directory)
    return Loader(config, construct_model(config, "cpu"))


def load_checkpoint(directory: Path) -> Loader:
    loader = create_loader(directory)
    loader.load_weights(directory)
    return loader


def load_reference(directory: Path, loader: Loader | None = None) -> Parameters | None:
    """Returns None if vLLM raises. A loader for the same config saves the construction."""
    try:
        loader = loader or create_loader(directory)
        loader.load_weights(directory)
    except Exception:
        return None
    return decode_parameters(loader.model)[0]


def is_finite(values: torch.Tensor) -> bool:
    return math.isfinite(values.sum())  # A sum is much faster than isfinite().all().


def compute_norms(values: torch.Tensor) -> torch.Tensor:
    """Returns the L2 norm of each ROW_COUNT rows."""
    row_norms = torch.linalg.vector_norm(torch.atleast_2d(values), dim=-1).flatten()
    row_norms = torch.nn.functional.pad(row_norms, (0, -len(row_norms) % ROW_COUNT))
    return torch.linalg.vector_norm(row_norms.view(-1, ROW_COUNT), dim=-1)


def measure_error(actual: torch.Tensor, expected: torch.Tensor) -> float:
    """Returns the largest relative L2 error of any ROW_COUNT rows. Infinity means unwritten."""
    if actual.dim() != expected.dim() or any(map(int.__lt__, actual.shape, expected.shape)):
        return float("inf")
    actual = actual[tuple(slice(size) for size in expected.shape)]  # Drops a kernel's padding.
    if expected.numel() == 0 or (actual.dtype == expected.dtype and torch.equal(actual, expected)):
        return 0.0
    actual, expected = actual.float(), expected.float()
    difference = actual - expected
    if not is_finite(expected):  # What the reference leaves unwritten is not the view's fault.
        is_written = expected.isfinite()
        difference, expected = difference.where(is_written, 0), expected.where(is_written, 0)
    if not is_finite(difference):
        return float("inf")
    return float((compute_norms(difference) / compute_norms(expected).clamp(min=1e-12)).max())


def compare_model(model: Any, references: list[tuple[Parameters, float]]) -> dict[str, Any]:
    """Classifies a loaded view, given each reference and its maximum relative error."""
    values, quantized_names = decode_parameters(model)
    problems, errors = dict[str, str](), [0.0]
    for name, parameter in model.named_parameters():
        # The decoding reads only some global scales, and no activation scale.
        is_scale = name.endswith(("weight_global_scale", "input_scale"))
        if is_scale and not is_finite(parameter.data.float()):
            problems[name] = "unwritten"
    for reference, tolerance in references:
        for name in sorted(reference.keys() | quantized_names):
            if name not in values or name not in reference:
                problems[name] = "no counterpart"
                continue
            relative_error = measure_error(values[name], reference[name])
            errors.append(relative_error)
            if relative_error == float("inf"):
                problems[name] = "unwritten"
            elif relative_error > tolerance:
                problems.setdefault(name, f"error {relative_error:.3g}")
    if problems:
        reported = dict(list(problems.items())[:REPORTED_PROBLEM_COUNT])
        return {"result": "silently_wrong", "problem_count": len(problems), "problems": reported}
    return {
        "result": "right",
        "quantized_count": len(quantized_names),
        "max_error": round(max(errors), 4),
    }
