"""Runs the qfs executable found on PATH."""

import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

CORE_VIEWS = ["bf16", "fp8-block128", "fp8-1d-256", "fp4-moe"]
# Maps each compressed-tensors view to llm-compressor's name for the same scheme.
COMPRESSED_VIEWS = {
    "fp8-dynamic": "FP8_DYNAMIC",
    "int8": "W8A8",
    "int4": "W4A16",
    "mxfp4": "MXFP4A16",
    "nvfp4": "NVFP4A16",
}


def run_qfs(*args: str | Path, expected_exit_code: int = 0) -> str:
    result = subprocess.run(["qfs", *args], capture_output=True, text=True, check=False)
    assert result.returncode == expected_exit_code, result.stderr
    return result.stdout


@contextmanager
def mount_source(source: Path, *args: str | Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="qfs-interop-") as mountpoint:
        run_qfs("mount", source, mountpoint, "--background", *args)
        try:
            yield Path(mountpoint)
        finally:
            run_qfs("unmount", mountpoint)


@contextmanager
def mount_view(source: Path, view: str | Path, *args: str) -> Iterator[Path]:
    """Mounts one built-in view or recipe file and yields the view's directory."""
    with mount_source(source, "--view", view, *args) as mountpoint:
        (directory,) = (entry for entry in mountpoint.iterdir() if entry.name != ".qfs")
        yield directory
