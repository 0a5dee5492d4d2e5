"""Runs llama.cpp's programs, which tests/interop/run puts on PATH."""

import subprocess
from pathlib import Path
from pydoc_data.topics import topics

import pytest

# Only the rows of the 1.7B model are all multiples of 256, as the k-quants require.
SMOLLM_REPOSITORIES = {
    size: f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ["135M", "360M", "1.7B"]
}
SMALLEST_SIZE, *LARGER_SIZES = SMOLLM_REPOSITORIES
SLOW_SIZES = [pytest.param(size, marks=pytest.mark.slow) for size in LARGER_SIZES]


def join_topics(*names: str) -> str:
    """Returns prose from Python's language reference, which every interpreter includes."""
    return " ".join(word for name in names for word in topics[name].split())


EVALUATION_TEXT = join_topics("objects", "execmodel", "types", "specialnames")


def run_llama(program: str, *args: str | Path, input_text: str = "") -> str:
    result = subprocess.run(
        [f"llama-{program}", *args], input=input_text.encode(), capture_output=True, check=False
    )
    assert result.returncode == 0, result.stderr.decode(errors="replace")[-2000:]
    return result.stdout.decode(errors="replace")


def find_gguf(directory: Path) -> Path:
    (path,) = directory.glob("*.gguf")
    return path
