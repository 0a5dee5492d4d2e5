"""Compares transformers' load time for a mounted view and for its export, reading every weight.

Both start with a cold cache: each run uses a new mount and evicts the export from the page cache.
The mount's source is evicted too, unless --warm-source is given. Imports are not timed.
"""

import argparse
import gc
import os
import statistics
import tempfile
import time
from pathlib import Path

import torch

import pretrained
from qfs_cli import mount_view, run_qfs
from transformers_loader import load_model


def evict_page_cache(directory: Path) -> None:
    for shard in directory.glob("*.safetensors"):
        with shard.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def measure_load_seconds(directory: Path) -> float:
    gc.collect()  # A model that is still mapped would keep its pages cached.
    torch.ones(2 << 30, dtype=torch.uint8)  # Pre-fault memory: first access is slow in a VM.
    start_time = time.perf_counter()
    for tensor in load_model(directory).state_dict().values():
        tensor.reshape(-1).view(torch.uint8).max()
    elapsed_seconds = time.perf_counter() - start_time
    gc.collect()
    return elapsed_seconds


def compare_load_times(
    source: Path, view: str, run_count: int, warm_source: bool
) -> tuple[float, float]:
    """Returns the median load times of the mount and of the export, in seconds."""
    mount_seconds, export_seconds = [], []
    # /tmp may be a tmpfs, whose pages cannot be evicted; /var/tmp is on disk.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as temp_directory:
        export_directory = Path(temp_directory) / view
        run_qfs("export", source, export_directory, "--view", view)
        measure_load_seconds(export_directory)  # transformers imports a model's code on first use.
        for _ in range(run_count):
            evict_page_cache(export_directory)
            export_seconds.append(measure_load_seconds(export_directory))
            if not warm_source:
                evict_page_cache(source)
            with mount_view(source, view) as directory:
                mount_seconds.append(measure_load_seconds(directory))
    return statistics.median(mount_seconds), statistics.median(export_seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--source", type=Path, help=f"absolute path (default {pretrained.FULL_BLOCK_MODEL})"
    )
    parser.add_argument("--views", nargs="+", default=["bf16", "fp8-block128", "int4", "nvfp4"])
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--warm-source", action="store_true")
    options = parser.parse_args()
    source = options.source or pretrained.download_model(pretrained.FULL_BLOCK_MODEL)
    print("| view | mounted, s | exported, s | ratio |\n|---|--:|--:|--:|")
    for view in options.views:
        mount_seconds, export_seconds = compare_load_times(
            source, view, options.runs, options.warm_source
        )
        ratio = mount_seconds / export_seconds
        print(f"| `{view}` | {mount_seconds:.2f} | {export_seconds:.2f} | {ratio:.2f} |")


if __name__ == "__main__":
    main()
