"""Checks how transformers loads qfs views of tiny models, and writes one JSON line per load."""

import argparse
import contextlib
import fnmatch
import functools
import json
import os
import random
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from .forking import describe_error, run_forked, run_jobs
from .model_classes import find_class_name, get_class_names, sort_class_names
from .process_setup import prepare_process
from .summary import format_summary, has_passed, read_results
from .tiny_checkpoints import save_tiny_checkpoint
from .view_cases import ViewJudge

DEFAULT_VIEWS = [
    "bf16",
    "fp8-block128",
    "fp8-1d-256",
    "fp4-moe",
    "fp8-dynamic",
    "int8",
    "int4",
    "mxfp4",
    "nvfp4",
]
TIMEOUT_SECONDS = 600
# An export calls fsync, which costs nothing on tmpfs.
TMPFS_DIRECTORY = Path("/dev/shm")
TMPFS_BYTES_PER_JOB = 1 << 30


def sweep_model_type(
    model_type: str, views: list[str], arguments: argparse.Namespace, temporary_directory: str
) -> list[dict[str, Any]]:
    prepare_process()
    tempfile.tempdir = temporary_directory
    class_names = sort_class_names(model_type)
    if not arguments.all_classes:
        base_class = find_class_name(model_type, "base") or class_names[0]
        class_names = list(dict.fromkeys([class_names[0], base_class]))
    try:
        source = save_tiny_checkpoint(model_type, arguments.cache)
        judge = ViewJudge(arguments.qfs, source, class_names, arguments.device)
    except Exception as error:
        return [{"verdict": "not-built", "error": describe_error(error)}]
    if arguments.build_only:
        return [{"verdict": "built"}]
    return [
        result | {"is_main_class": result.get("class", class_names[0]) == class_names[0]}
        for view in views
        for result in judge.sweep_view(view)
    ]


def select_model_types(arguments: argparse.Namespace) -> list[str]:
    model_types = [
        model_type
        for model_type in get_class_names()
        if any(fnmatch.fnmatch(model_type, glob) for glob in arguments.model_types or ["*"])
        and (not arguments.task or find_class_name(model_type, arguments.task))
    ]
    sample_size = min(arguments.sample or len(model_types), len(model_types))
    sample = random.Random(arguments.seed).sample(model_types, sample_size)
    # Causal LMs come first, so that a partial run covers the most common models.
    return sorted(sample, key=lambda name: (not find_class_name(name, "causal_lm"), name))


def select_start_method(device: str) -> str:
    """A forked process cannot use CUDA if an import has initialized it in the parent."""
    if device == "cpu":
        return "fork"
    _, error = run_forked(lambda: torch.ones(1, device=device).item(), TIMEOUT_SECONDS)
    if error is None:
        return "fork"
    torch.ones(1, device=device)  # Raises if there is no GPU.
    return "spawn"


def find_tmpfs_directory(job_count: int) -> Path | None:
    with contextlib.suppress(OSError):
        if shutil.disk_usage(TMPFS_DIRECTORY).free > job_count * TMPFS_BYTES_PER_JOB:
            return TMPFS_DIRECTORY
    return None


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model_types", nargs="*", help="globs; default: all")
    parser.add_argument("--qfs", type=Path, default="qfs", help="path of the binary")
    parser.add_argument("--cache", type=Path, required=True, help="directory of tiny checkpoints")
    parser.add_argument("--view", action="append", help="repeatable; default: the default views")
    parser.add_argument("--task", help="only model types with this task, such as causal_lm")
    parser.add_argument("--sample", type=int, help="number of model types to draw")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--all-classes", action="store_true", help="not only task and base class")
    parser.add_argument("--jobs", type=int, default=1, help="number of parallel processes")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--output", type=Path, help="file for the JSON lines; default: stdout")
    parser.add_argument("--resume", action="store_true", help="skip the views that --output has")
    parser.add_argument("--build-only", action="store_true", help="only fill --cache")
    arguments = parser.parse_args()
    if arguments.resume and not arguments.output:
        parser.error("--resume requires --output")
    return arguments


def format_lines(results: list[dict[str, Any]]) -> str:
    return "".join(json.dumps(result) + "\n" for result in results)


def read_finished_results(path: Path) -> list[dict[str, Any]]:
    """Omits the model types that did not build or that have a harness error, to retry them."""
    results = read_results(path) if path.exists() else []
    failed = {item["model_type"] for item in results if item["verdict"] == "harness-error"}
    return [item for item in results if "view" in item and item["model_type"] not in failed]


def main() -> int:
    arguments = parse_arguments()
    if arguments.device == "cpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""  # A visible GPU changes how FP8 loads.
    prepare_process()
    results = read_finished_results(arguments.output) if arguments.resume else []
    finished = {(result["model_type"], result["view"]) for result in results}
    with (
        arguments.output.open("w")
        if arguments.output
        else contextlib.nullcontext(sys.stdout) as output,
        tempfile.TemporaryDirectory(dir=find_tmpfs_directory(arguments.jobs)) as directory,
    ):
        print(format_lines(results), end="", file=output, flush=True)
        jobs: dict[str, Callable[[], Any]] = {}
        for name in select_model_types(arguments):
            if views := [
                view for view in arguments.view or DEFAULT_VIEWS if (name, view) not in finished
            ]:
                jobs[name] = functools.partial(sweep_model_type, name, views, arguments, directory)
        start_method = select_start_method(arguments.device)
        for name, (cases, error) in run_jobs(jobs, TIMEOUT_SECONDS, arguments.jobs, start_method):
            common = {"model_type": name, "is_causal_lm": bool(find_class_name(name, "causal_lm"))}
            lines = [
                common | case for case in cases or [{"verdict": "harness-error", "error": error}]
            ]
            print(format_lines(lines), end="", file=output, flush=True)
            results += lines
    print(format_summary(results), file=sys.stderr)
    return 0 if has_passed(results) else 1


if __name__ == "__main__":
    sys.exit(main())
