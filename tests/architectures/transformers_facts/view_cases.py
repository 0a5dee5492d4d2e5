"""Exports and judges the views of one tiny checkpoint, with and without --keep."""

import contextlib
import functools
import gc
import hashlib
import json
import re
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import transformers

from .forking import describe_error
from .model_classes import list_part_class_names
from .verdicts import (
    SOURCE_TOLERANCE,
    Reference,
    create_reference,
    find_mismatches,
    judge_view,
    load_model,
)

SHARE_KEYS = ["share_converted", "share_eligible_converted"]


def run_qfs(binary: Path, *arguments: str | Path) -> str:
    return subprocess.run([binary, *arguments], capture_output=True, text=True, check=True).stdout


def get_keep_glob(plan: dict[str, Any]) -> str | None:
    """Returns a glob for the first layer of the largest group of converted modules."""
    converted = [module for module in plan["modules"] if module["converts"]]
    for module in sorted(converted, key=lambda module: -module["weights"]):
        if match := re.match(r"(.*?\.)(?:\{?(\d+)|\*|N\.|#)", module["pattern"]):
            return f"{match[1]}{match[2] or 0}.*"
    return None


def check_promise(plan: dict[str, Any], result: dict[str, Any]) -> dict[str, str]:
    """Returns a failing verdict if transformers rejects a view that plan says it loads."""
    if result.get("is_unpredictable"):
        return {}
    lines = [line for line in plan["loaders"] if line.startswith("transformers")]
    is_promised = any(result.get("native_fp8") or "not on a CPU" not in line for line in lines)
    return {"verdict": "mispredicted"} if is_promised and result.get("stage") == "load" else {}


def hash_checkpoint(directory: Path) -> bytes:
    """Hashes the files that transformers reads."""
    digest = hashlib.sha256()
    for path in sorted(directory.iterdir()):
        if path.is_file() and path.name != "qfs.json":
            digest.update(path.name.encode() + path.read_bytes())
    return digest.digest()


class ViewJudge:
    """Judges the views of source under each class of class_names that can load source."""

    def __init__(self, binary: Path, source: Path, class_names: list[str], device: str) -> None:
        self.binary, self.source, self.device = binary, source, device
        self.results_by_hash: dict[bytes, list[dict[str, Any]]] = {}
        self.originals = {class_names[0]: self.load_reference(class_names[0], source, False)}
        for class_name in class_names[1:]:
            with contextlib.suppress(Exception):
                self.originals[class_name] = self.load_reference(class_name, source, False)
        config = transformers.AutoConfig.from_pretrained(source)
        self.part_class_names = list_part_class_names(config.model_type, config)
        for class_name in self.part_class_names:
            with contextlib.suppress(Exception):
                if not (original := self.load_reference(class_name, source, False)).missing_keys:
                    self.originals[class_name] = original

    def load_reference(self, class_name: str, directory: Path, run_forward: bool) -> Reference:
        return create_reference(*load_model(class_name, directory, self.device), run_forward)

    def judge_class(self, class_name: str, directory: Path) -> Iterator[dict[str, Any]]:
        view, decoded = directory / "view", directory / "decoded"
        config = json.loads((view / "config.json").read_text())
        is_quantized = "quantization_config" in config
        is_fp8 = is_quantized and config["quantization_config"].get("quant_method") == "fp8"

        # A view that the loader rejects needs no decoding.
        @functools.cache
        def get_reference() -> Reference:
            if not decoded.exists():
                run_qfs(self.binary, "export", view, decoded, "--view", "bf16")
            return self.load_reference(class_name, decoded, True)

        for native_fp8 in [False, True] if is_fp8 and self.device == "cpu" else [is_fp8]:
            result = judge_view(class_name, view, get_reference, self.device, native_fp8)
            original = self.originals[class_name]
            # plan speaks of the whole model, and cannot know that a class needs other layers.
            if original.missing_keys or class_name in self.part_class_names:
                result["is_unpredictable"] = True
            if result["verdict"] == "right":
                faults = list(find_mismatches(get_reference().tensors, original, SOURCE_TOLERANCE))
                if faults:
                    result = {"verdict": "silently-wrong", "decoding_faults": faults[:4]}
            yield {"class": class_name, "native_fp8": native_fp8} | result

    def judge_export(self, directory: Path) -> list[dict[str, Any]]:
        """Views with equal files, such as fp4-moe and fp8-1d-256 without experts, load once."""
        key = hash_checkpoint(directory / "view")
        if key not in self.results_by_hash:
            self.results_by_hash[key] = [
                result for name in self.originals for result in self.judge_class(name, directory)
            ]
            gc.collect()  # Automatic collection is off, and models have cycles.
        return self.results_by_hash[key]

    def sweep_view(self, view: str) -> Iterator[dict[str, Any]]:
        keep_globs: list[str | None] = [None]
        for keep_glob in keep_globs:
            case: dict[str, Any] = {"view": view, "keep": keep_glob}
            flags = ["--view", view, *(["--keep", keep_glob] if keep_glob else [])]
            with tempfile.TemporaryDirectory() as name:
                try:
                    plan = json.loads(run_qfs(self.binary, "plan", self.source, "--json", *flags))
                    run_qfs(self.binary, "export", self.source, Path(name, "view"), *flags)
                except subprocess.CalledProcessError as error:
                    has_crashed = error.returncode < 0 or "goroutine " in error.stderr
                    verdict = "harness-error" if has_crashed else "qfs-rejected"
                    yield case | {"verdict": verdict, "error": error.stderr[:300]}
                    continue
                (plan,) = plan["views"]
                if keep_glob is None and (layer_glob := get_keep_glob(plan)):
                    keep_globs.append(layer_glob)
                case |= {key: plan[key] for key in SHARE_KEYS if key in plan}
                try:
                    results = self.judge_export(Path(name))
                except Exception as error:
                    message = getattr(error, "stderr", None) or describe_error(error)
                    results = [{"verdict": "harness-error", "error": message[:300]}]
                yield from (case | result | check_promise(plan, result) for result in results)
