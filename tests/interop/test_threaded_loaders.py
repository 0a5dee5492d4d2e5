"""Threaded and O_DIRECT loaders read the right bytes, and convert each tile about once."""

import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from pretrained import PARTIAL_BLOCK_MODEL, download_model
from qfs_cli import run_qfs

SCRIPT_DIRECTORY = Path(__file__).parent
MAX_CONVERSION_RATIO = 1.1


@pytest.fixture(scope="module", autouse=True)
def _install_loaders(tmp_path_factory: pytest.TempPathFactory) -> Iterator[None]:
    directory = tmp_path_factory.mktemp("packages")
    command = ["uv", "pip", "install", "--quiet", "--no-deps", "--python", sys.executable]
    command += [
        "--target",
        str(directory),
        "-r",
        str(SCRIPT_DIRECTORY / "requirements-threaded.txt"),
    ]
    subprocess.run(command, check=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(directory))
        yield


def run_loader(loader: str, *flags: str) -> Any:
    # The cache is far smaller than the view, so that it cannot hide a second read.
    arguments = ["--view", "fp8-dynamic", "--cache-size", "48MiB", *flags]
    command = [
        sys.executable,
        str(SCRIPT_DIRECTORY / "threaded_loaders.py"),
        loader,
        "{}",
        "--verify",
    ]
    output = run_qfs("run", download_model(PARTIAL_BLOCK_MODEL), *arguments, "--", *command)
    return json.loads(output.splitlines()[-1])


@pytest.fixture(scope="module")
def expected() -> Any:
    """The result of one sequential pass with a cache that evicts nothing."""
    return run_loader("safetensors", "--prefetch=false", "--cache-size", "512MiB")


@pytest.mark.parametrize("prefetch", ["true", "false"])
@pytest.mark.parametrize("loader", ["fastsafetensors", "runai", "instanttensor-pattern"])
def test_loader_converts_each_tile_about_once(loader: str, prefetch: str, expected: Any) -> None:
    actual = run_loader(loader, f"--prefetch={prefetch}")
    ratio = actual["tiles_converted"] / expected["tiles_converted"]
    print(f"\n{loader}, prefetch={prefetch}: {ratio:.3f} conversions per tile")
    assert actual["digest"] == expected["digest"]
    assert 1 <= ratio <= MAX_CONVERSION_RATIO
