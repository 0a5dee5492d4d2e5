"""Tests that safetensors and transformers read mounted views of pretrained models."""

from functools import cache

import pytest
import torch
from safetensors import safe_open

import pretrained
from numpy_decoder import Checkpoint, read_tensor_entries
from qfs_cli import COMPRESSED_VIEWS, CORE_VIEWS, mount_source, mount_view
from transformers_loader import compute_tensor_error, load_model

# Maximum ratio of a view's perplexity to the original model's.
MAX_PERPLEXITY_RATIOS = {
    "bf16": 1.01,
    "fp8-block128": 1.03,
    "fp8-dynamic": 1.06,
    "int8": 1.15,
    "int4": 1.4,
    "mxfp4": 1.6,
    "nvfp4": 1.4,
}


@cache
def compute_original_perplexity(repository: str) -> float:
    source = pretrained.download_model(repository)
    return pretrained.compute_perplexity(load_model(source), source)


@pytest.mark.parametrize("repository", pretrained.REPOSITORIES)
def test_safetensors_opens_every_view(repository: str) -> None:
    with mount_source(pretrained.download_model(repository)) as mountpoint:
        for view in [*CORE_VIEWS, *COMPRESSED_VIEWS]:
            entries = read_tensor_entries(mountpoint / view)
            with safe_open(mountpoint / view / "model.safetensors", "pt") as shard:
                assert sorted(shard.keys()) == sorted(entries)
                for name, entry in entries.items():
                    tensor = shard.get_tensor(name)
                    assert list(tensor.shape) == entry["shape"]
                    assert torch.isfinite(tensor.float()).all(), (view, name)


# On a CPU transformers rejects partial FP8 blocks, and its T5 cannot run compressed weights.
@pytest.mark.parametrize(
    ("repository", "view"),
    [(pretrained.FULL_BLOCK_MODEL, view) for view in ["bf16", "fp8-block128"]]
    + [(pretrained.PARTIAL_BLOCK_MODEL, view) for view in ["bf16", *COMPRESSED_VIEWS]],
)
@pytest.mark.slow
def test_transformers_generates_expected_text(repository: str, view: str) -> None:
    prompt, expected_word = pretrained.PROMPTS[repository]
    with mount_view(pretrained.download_model(repository), view) as directory:
        model = load_model(directory)
        text = pretrained.generate_text(model, directory, prompt)
        perplexity = pretrained.compute_perplexity(model, directory)
        checkpoint = Checkpoint(directory)
    for name in checkpoint.list_quantized_names():
        expected = torch.from_numpy(checkpoint.decode_tensor(name))
        assert compute_tensor_error(model.get_parameter(name).detach(), expected) < 2**-8, name
    original_perplexity = compute_original_perplexity(repository)
    print(
        f"\n{repository} {view}: perplexity {perplexity:.2f} ({original_perplexity:.2f}); {text!r}"
    )
    assert expected_word in text
    assert perplexity < original_perplexity * MAX_PERPLEXITY_RATIOS[view]
