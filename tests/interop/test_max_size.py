"""Tests that the mixes of --max-size load, and beat the alternatives of the same size.

QFS_MAX_SIZE_MODEL selects a larger model.
"""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest
import torch
from transformers import AutoConfig

import pretrained
from qfs_cli import mount_view, run_qfs
from transformers_loader import load_model
from vllm_client import start_probe

REPOSITORY = os.environ.get("QFS_MAX_SIZE_MODEL", pretrained.PARTIAL_BLOCK_MODEL)
# Each budget's position between the sizes of int4 and int8.
FRACTIONS = [0.25, 0.5, 0.75]
PROMPT, EXPECTED_WORD = pretrained.PROMPTS[pretrained.PARTIAL_BLOCK_MODEL]

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def source() -> Path:
    return pretrained.download_model(REPOSITORY)


def plan_views(source: Path, *flags: str | Path) -> Any:
    return json.loads(run_qfs("plan", source, "--json", *flags))["views"]


def compute_budget(source: Path, fraction: float) -> int:
    low, high = (plan_views(source, "--view", view)[0]["size"] for view in ["int4", "int8"])
    return int(low + fraction * (high - low))


def write_layer_order_recipe(source: Path, budget: int, path: Path) -> Path:
    """Upgrades fused groups to FP8 from the first layer on, while they fit."""
    groups = ["self_attn.[qkv]_proj", "self_attn.o_proj", "mlp.[gu]*_proj", "mlp.down_proj"]
    layer_count = AutoConfig.from_pretrained(source).num_hidden_layers
    patterns = [f"*.layers.{layer}.{group}" for layer in range(layer_count) for group in groups]
    for count in range(len(patterns), 0, -1):
        rule = {"match": patterns[:count], "scheme": "fp8-dynamic"}
        path.write_text(json.dumps({"base": "int4", "rules": [rule]}))
        if plan_views(source, "--view", path)[0]["size"] <= budget:
            return path
    raise AssertionError("no group fits")


@pytest.fixture(scope="module")
def measure_divergence(source: Path) -> Callable[..., float]:
    """Measures in transformers, which also quantizes the activations of FP8."""

    def compute_log_probs(directory: Path) -> torch.Tensor:
        model = load_model(directory)
        model(torch.zeros(1, 1, dtype=torch.long))  # The first call decodes the weights.
        torch.nn.Module.float(model)  # transformers refuses to cast a quantized model.
        return pretrained.compute_log_probs(model, directory)[0]

    original = compute_log_probs(source)
    divergences: dict[object, float] = {}

    def measure(view: str | Path, *flags: str) -> float:
        if (view, flags) not in divergences:
            with mount_view(source, view, *flags) as directory:
                candidate = compute_log_probs(directory)
            divergences[view, flags] = pretrained.compute_kl_divergence(original, candidate)
        return divergences[view, flags]

    return measure


@pytest.mark.parametrize("fraction", FRACTIONS)
def test_mix_beats_single_views_and_layer_order(
    source: Path, measure_divergence: Callable[..., float], fraction: float, tmp_path: Path
) -> None:
    budget = compute_budget(source, fraction)
    flags = ["--max-size", str(budget)]
    size = plan_views(source, "--view", "int4", *flags)[0]["size"]
    divergence = measure_divergence("int4", *flags)
    views = [report["view"] for report in plan_views(source) if report["size"] <= budget]
    alternatives = {view: measure_divergence(view) for view in views}
    recipe = write_layer_order_recipe(source, budget, tmp_path / "layer-order.yaml")
    alternatives["layer order"] = measure_divergence(recipe)
    print(f"\n{size} of {budget} bytes: KL {divergence:.4f} against {alternatives}")
    assert 0.95 * budget <= size <= budget
    assert divergence < min(alternatives.values())


@pytest.mark.parametrize("fraction", FRACTIONS)
def test_vllm_generates_from_mix(source: Path, fraction: float) -> None:
    with (
        mount_view(source, "int4", "--max-size", str(compute_budget(source, fraction))) as view,
        start_probe() as send_request,
    ):
        assert EXPECTED_WORD in send_request(generate=view, prompt=PROMPT)["text"]
