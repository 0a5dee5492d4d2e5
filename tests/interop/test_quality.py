"""Compares each view's size, weight error and KL divergence with llm-compressor's.

With pytest -s, prints the table rows of docs/quality.md.
"""

import shutil
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import pytest
import torch

import llm_compressor
import pretrained
from numpy_decoder import Checkpoint, compute_relative_error
from qfs_cli import COMPRESSED_VIEWS, mount_view
from transformers_loader import load_model

REFERENCE_SCHEMES = {"fp8-block128": "FP8_BLOCK", "fp8-1d-256": None} | COMPRESSED_VIEWS
# Maximum weight error with scale search, as a fraction of llm-compressor's.
MAX_SEARCH_ERROR_RATIOS = {"int4": 0.925, "nvfp4": 0.91}
# The recipe keys that select llm-compressor's arithmetic, and those of the default search.
# W4A16 has no narrower groups, so both int4 recipes fix the block to convert the same modules.
PLAIN_KEYS = {"int4": "block: 1x128\nsymmetric: true\nsearch: false", "nvfp4": "search: false"}
SEARCH_KEYS = {"int4": "block: 1x128", "nvfp4": ""}


@dataclass
class QualityMetrics:
    size_bytes: int
    error: float
    divergence: float

    def __str__(self) -> str:
        return f"{self.size_bytes / 1e6:.1f} | {self.error:.3%} | {self.divergence:.5f}"


class QualityEvaluator:
    """Loads decoded weights into a float32 model, so that only the weights differ."""

    def __init__(self, source: Path) -> None:
        self.source = source
        self.original = Checkpoint(source)
        self.model = load_model(source).float()
        self.log_probs, _ = pretrained.compute_log_probs(self.model, source)

    def load_weights(self, checkpoint: Checkpoint, names: list[str]) -> None:
        for name in names:
            values = torch.from_numpy(checkpoint.decode_tensor(name))
            self.model.get_parameter(name).data = values.float()

    def compute_metrics(self, checkpoint: Checkpoint) -> QualityMetrics:
        names = checkpoint.list_quantized_names()
        self.load_weights(checkpoint, names)
        log_probs, _ = pretrained.compute_log_probs(self.model, self.source)
        self.load_weights(self.original, names)
        error = compute_relative_error(self.original, checkpoint, names)
        divergence = pretrained.compute_kl_divergence(self.log_probs, log_probs)
        return QualityMetrics(checkpoint.size_bytes, error, divergence)


get_evaluator = lru_cache(maxsize=1)(QualityEvaluator)


def read_view(source: Path, view: str, keys: str, temp_directory: Path) -> Checkpoint:
    recipe_path = temp_directory / "recipe.yaml"
    recipe_path.write_text(f"base: {view}\n{keys}\n")
    with mount_view(source, recipe_path if keys else view) as directory:
        return Checkpoint(directory)


@pytest.mark.parametrize("view", REFERENCE_SCHEMES)
@pytest.mark.parametrize("repository", pretrained.REPOSITORIES)
@pytest.mark.slow
def test_error_does_not_exceed_llm_compressor(repository: str, view: str, tmp_path: Path) -> None:
    source = pretrained.download_model(repository)
    evaluator = get_evaluator(source)
    checkpoint = read_view(source, view, PLAIN_KEYS.get(view, ""), tmp_path)
    weight_names = checkpoint.list_quantized_names()
    metrics = evaluator.compute_metrics(checkpoint)
    row_prefix = f"| {repository} | `{view}`"
    if REFERENCE_SCHEMES[view] is None:
        print(f"\n{row_prefix} | {len(weight_names)} | {metrics} | | | |")
        assert metrics.error < 0.03  # E4M3 has three mantissa bits.
        return

    output_directory = llm_compressor.quantize_checkpoint(
        source, tmp_path / "reference", REFERENCE_SCHEMES[view], weight_names
    )
    reference_checkpoint = Checkpoint(output_directory)
    shutil.rmtree(output_directory)
    assert reference_checkpoint.list_quantized_names() == weight_names
    reference = evaluator.compute_metrics(reference_checkpoint)
    print(f"\n{row_prefix} | {len(weight_names)} | {metrics} | {reference} |")
    assert metrics.error <= reference.error * 1.005

    if view in MAX_SEARCH_ERROR_RATIOS:
        search_checkpoint = read_view(source, view, SEARCH_KEYS[view], tmp_path)
        assert search_checkpoint.list_quantized_names() == weight_names
        search_metrics = evaluator.compute_metrics(search_checkpoint)
        print(f"{row_prefix}, searched | {len(weight_names)} | {search_metrics} | {reference} |")
        assert search_metrics.error <= reference.error * MAX_SEARCH_ERROR_RATIOS[view]
