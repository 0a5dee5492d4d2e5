"""Compares the KL divergence of the k-quant views with that of llama-quantize's files."""

import os
import re
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pytest

from llama_cpp_cli import EVALUATION_TEXT, SMOLLM_REPOSITORIES, find_gguf, join_topics, run_llama
from pretrained import download_model
from qfs_cli import mount_view, run_qfs

pytestmark = pytest.mark.slow

# llama-perplexity scores the second half of each chunk.
CHUNK_COUNT = os.environ.get("QFS_KL_CHUNKS", "16")
PERPLEXITY_OPTIONS = ["--ctx-size", "512", "--batch-size", "512", "--chunks", CHUNK_COUNT]
CALIBRATION_TEXT = join_topics("compound", "assignment", "import", "formatstrings")


@dataclass
class Baseline:
    source: Path
    bf16_path: Path
    logits_path: Path


@pytest.fixture(scope="module", params=list(SMOLLM_REPOSITORIES))
def baseline(request: pytest.FixtureRequest) -> Iterator[Baseline]:
    source = download_model(SMOLLM_REPOSITORIES[request.param])
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        text_path, logits_path = directory / "text.txt", directory / "logits.bin"
        text_path.write_text(EVALUATION_TEXT)
        run_qfs("export", source, directory / "bf16", "--view", "gguf-bf16")
        bf16_path = find_gguf(directory / "bf16")
        options: list[str | Path] = ["-f", text_path, "--kl-divergence-base", logits_path]
        run_llama("perplexity", "-m", bf16_path, *options, *PERPLEXITY_OPTIONS)
        yield Baseline(source, bf16_path, logits_path)


def measure_kl_divergence(model_path: Path, baseline: Baseline) -> tuple[float, float]:
    """Returns the mean in nats per token and its standard error."""
    options: list[str | Path] = ["--kl-divergence", "--kl-divergence-base", baseline.logits_path]
    output = run_llama("perplexity", "-m", model_path, *options, *PERPLEXITY_OPTIONS)
    match = re.search(r"Mean\s+KLD:\s+(\S+) ±\s+(\S+)", output)
    assert match, output
    return float(match[1]), float(match[2])


def measure_view(baseline: Baseline, mix: str, *options: str) -> tuple[float, float]:
    with mount_view(baseline.source, f"gguf-{mix}", *options) as directory:
        return measure_kl_divergence(find_gguf(directory), baseline)


def compare_with_llama_quantize(baseline: Baseline, mix: str, *options: str) -> float:
    """Passes options to both programs, and returns the view's mean KL divergence."""
    reference_path = baseline.logits_path.with_name("reference.gguf")
    run_llama("quantize", *options, baseline.bf16_path, reference_path, mix)
    reference_mean, reference_error = measure_kl_divergence(reference_path, baseline)
    mean, error = measure_view(baseline, mix, *options)
    print(
        f"\n{mix}: qfs {mean:.6f} ± {error:.6f},"
        f" llama-quantize {reference_mean:.6f} ± {reference_error:.6f}"
    )
    assert mean <= reference_mean + reference_error
    return mean


@pytest.mark.parametrize("mix", ["q4_k_m", "q5_k_m", "q6_k"])
def test_kl_divergence_is_no_higher_than_llama_quantize(baseline: Baseline, mix: str) -> None:
    compare_with_llama_quantize(baseline, mix)


@pytest.fixture(scope="module")
def imatrix_path(baseline: Baseline) -> Path:
    text_path = baseline.logits_path.with_name("calibration.txt")
    text_path.write_text(CALIBRATION_TEXT)
    path = text_path.with_name("imatrix.gguf")
    options: list[str | Path] = ["-f", text_path, "-o", path, "--no-ppl", *PERPLEXITY_OPTIONS]
    run_llama("imatrix", "-m", baseline.bf16_path, *options)
    return path


@pytest.mark.parametrize("mix", ["q4_k_m", "q4_0"])
def test_imatrix_lowers_kl_divergence(baseline: Baseline, imatrix_path: Path, mix: str) -> None:
    mean = compare_with_llama_quantize(baseline, mix, "--imatrix", str(imatrix_path))
    plain_mean, plain_error = measure_view(baseline, mix)
    print(f"{mix}: qfs without the matrix {plain_mean:.6f} ± {plain_error:.6f}")
    assert mean < plain_mean - plain_error
