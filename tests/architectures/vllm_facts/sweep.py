"""Exports views of tiny checkpoints, loads each with vLLM, and prints a JSON line per case."""

import environment  # noqa: F401

# isort: split
import argparse
import gc
import hashlib
import itertools
import json
import random
import re
import shutil
import sys
from collections import Counter
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from cases import KEEP_MODES, TOLERANCES, run_checkpoint
from construction import prepare_process
from isolation import run_forked
from sources import list_sources

Case = tuple[str, str, str]  # The checkpoint's name, the view and the keep mode.
Line = dict[str, Any]


def find_executable(name: str) -> Path:
    if (path := shutil.which(name)) is None:
        raise argparse.ArgumentTypeError(f"{name!r} is not an executable file")
    return Path(path).resolve()


def parse_shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise argparse.ArgumentTypeError(f"expected I/N with 1 <= I <= N, got {text!r}")
    return int(match[1]), int(match[2])


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("qfs", type=find_executable, help="the path of qfs, or its name in PATH")
    parser.add_argument(
        "checkpoints", type=Path, help="the cache directory; its own checkpoints are also swept"
    )
    parser.add_argument("--filter", default=".*", help="a regex for whole checkpoint names")
    parser.add_argument("--views", nargs="+", choices=TOLERANCES, default=list(TOLERANCES))
    parser.add_argument("--keep", nargs="+", choices=KEEP_MODES, default=KEEP_MODES)
    parser.add_argument("--sample", type=int, help="draw this many cases; not all apply")
    parser.add_argument("--sample-checkpoints", type=int, help="draw this many checkpoints")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--shard", type=parse_shard, default=(1, 1), help="I/N, with I from 1")
    parser.add_argument("--existing", action="store_true", help="build no checkpoints")
    parser.add_argument("--output", type=Path, help="default: standard output")
    parser.add_argument("--resume", action="store_true", help="skip the cases in --output")
    arguments = parser.parse_args()
    if arguments.resume and not arguments.output:
        parser.error("--resume requires --output")
    return arguments


def select_cases(arguments: argparse.Namespace, all_names: list[str]) -> list[Case]:
    generator = random.Random(arguments.seed)

    def draw_sample(items: list[Any], size: int | None) -> list[Any]:
        return sorted(items if size is None else generator.sample(items, min(size, len(items))))

    names = [name for name in all_names if re.fullmatch(arguments.filter, name)]
    names = draw_sample(names, arguments.sample_checkpoints)
    cases = [
        (name, view, mode)
        for name, view, mode in itertools.product(names, arguments.views, arguments.keep)
        if view != "bf16" or mode == "none"
    ]
    shard_number, shard_count = arguments.shard
    return [
        case
        for case in draw_sample(cases, arguments.sample)
        # Unlike an index, a hash does not change when another checkpoint is added.
        if hashlib.sha256(case[0].encode()).digest()[0] % shard_count == shard_number - 1
    ]


def read_finished_lines(path: Path, qfs_digest: str) -> list[Line]:
    """Omits a truncated last line, harness failures, and the results of other qfs binaries."""
    texts = path.read_text().split("\n")[:-1] if path.exists() else []
    return [
        line
        for line in map(json.loads, texts)
        if line.get("qfs_digest") == qfs_digest and line["result"] != "harness_failed"
    ]


def is_finished(view: str, mode: str, lines: list[Line]) -> bool:
    """lines are those of one checkpoint. A line without a view stands for all cases."""
    return any(
        "view" not in line
        or mode not in line["keep_modes"]
        or (line["view"], line["keep"]) == (view, mode)
        for line in lines
    )


def print_summary(lines: list[Line]) -> None:
    for view in [*TOLERANCES, None]:
        counts = Counter(line["result"] for line in lines if view in (line.get("view"), None))
        if counts:
            print(f"{view or 'total'}: {dict(sorted(counts.items()))}", file=sys.stderr)
    loaded_count = len({line["checkpoint"] for line in lines if "view" in line})
    print(f"checkpoints that vLLM loads: {loaded_count}", file=sys.stderr)
    for result in ("silently_wrong", "harness_failed"):
        if names := sorted({line["checkpoint"] for line in lines if line["result"] == result}):
            print(f"{result}: {' '.join(names)}", file=sys.stderr)


def main() -> int:
    arguments = parse_arguments()
    qfs, checkpoints = arguments.qfs, arguments.checkpoints.resolve()
    qfs_digest = hashlib.sha256(qfs.read_bytes()).hexdigest()[:12]
    prepare_process()
    gc.freeze()  # A collection in a forked process then skips the imported modules.
    architectures = list_sources(checkpoints, build=not arguments.existing)
    lines = read_finished_lines(arguments.output, qfs_digest) if arguments.resume else []
    with arguments.output.open("w") if arguments.output else nullcontext(sys.stdout) as output:
        output.writelines(json.dumps(line) + "\n" for line in lines)
        output.flush()
        all_cases = select_cases(arguments, sorted(architectures))
        for name, group in itertools.groupby(all_cases, key=lambda case: case[0]):
            finished = [line for line in lines if line["checkpoint"] == name]
            cases = [
                (view, mode) for _, view, mode in group if not is_finished(view, mode, finished)
            ]
            if not cases:
                continue
            answer = run_forked(run_checkpoint, qfs, checkpoints, name, architectures[name], cases)
            for result in answer.get("lines", [{"result": "harness_failed"} | answer]):
                lines.append({"checkpoint": name} | result | {"qfs_digest": qfs_digest})
                print(json.dumps(lines[-1]), file=output, flush=True)
    print_summary(lines)
    has_failure = any(line["result"] in ("silently_wrong", "harness_failed") for line in lines)
    return int(has_failure or not any("view" in line for line in lines))


if __name__ == "__main__":
    sys.exit(main())
