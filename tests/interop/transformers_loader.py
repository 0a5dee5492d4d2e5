"""Loads checkpoints with transformers."""

from pathlib import Path
from typing import Any

import torch
import transformers

transformers.logging.disable_progress_bar()


def get_model_class(directory: Path) -> Any:
    return getattr(
        transformers, transformers.AutoConfig.from_pretrained(directory).architectures[0]
    )


def load_model(directory: Path) -> Any:
    """Loads with default options and asserts that no tensor is missing or unexpected."""
    model, loading_info = get_model_class(directory).from_pretrained(
        directory, output_loading_info=True
    )
    load_errors = {category: sorted(names)[:8] for category, names in loading_info.items() if names}
    assert not load_errors, load_errors
    return model.eval()


def compute_tensor_error(actual: torch.Tensor, expected: torch.Tensor) -> float:
    return float((actual.float() - expected.float()).norm() / expected.float().norm())
