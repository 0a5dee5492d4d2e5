"""Quantizes with llm-compressor."""

from pathlib import Path
from typing import Any

from llmcompressor import model_free_ptq

from numpy_decoder import read_tensor_entries


def quantize_checkpoint(
    source: Path, output_directory: Path, scheme: Any, weight_names: list[str]
) -> Path:
    """Quantizes only the tensors in weight_names and returns output_directory."""
    excluded_weights = {
        name for name in read_tensor_entries(source) if name.endswith(".weight")
    } - set(weight_names)
    ignored_modules = sorted(name.removesuffix(".weight") for name in excluded_weights)
    model_free_ptq(
        source,
        output_directory,
        scheme=scheme,
        ignore=ignored_modules,
        max_workers=1,
        device="cpu",
    )
    return output_directory
