"""Exports views of one checkpoint, and classifies how vLLM loads each."""

import gc
import json
import re
import subprocess
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

from safetensors import safe_open

from isolation import describe_error
from sources import Source, get_source
from verification import Parameters, compare_model, load_checkpoint, load_reference

# The maximum relative error against the original, for normally distributed weights.
TOLERANCES = {
    "bf16": 0.005,
    "fp8-block128": 0.04,
    "fp8-dynamic": 0.04,
    "int8": 0.02,
    "int4": 0.16,
    "mxfp4": 0.16,
    "nvfp4": 0.13,
}
# Against the view's own BF16 decoding, only the rounding to BF16 remains.
DECODING_TOLERANCE = 0.005
KEEP_MODES = ("none", "layer", "experts")


def find_keep_globs(source: Path) -> dict[str, str | None]:
    """Returns the --keep argument of each mode that applies to the checkpoint."""
    names, stacks = [], []
    for shard in sorted(source.glob("*.safetensors")):
        with safe_open(shard, "pt") as tensors:
            names += (keys := tensors.keys())
            stacks += [key for key in keys if len(tensors.get_slice(key).get_shape()) == 3]
    globs: dict[str, str | None] = {"none": None}
    layers = [match[0] for name in sorted(names) if (match := re.match(r"(.*?\.)??\d+\.", name))]
    text_layers = [name for name in layers if not re.search("vis|audio|image|tower", name)]
    if text_layers:
        globs["layer"] = Counter(text_layers).most_common(1)[0][0] + "*"
    if experts := [match[0] for name in names if (match := re.match(r".*\.experts(?=\.)", name))]:
        globs["experts"] = max(experts) + "*"
    elif experts := [match[0] for name in stacks if (match := re.match(r".*moe\.", name))]:
        globs["experts"] = max(experts) + "*"  # Granite and Step have no `experts` module.
    return globs


def export_view(qfs: Path, source: Path, output: Path, view: str, keep: str | None) -> str | None:
    """Returns qfs's error message, or None if it succeeded."""
    command = [
        str(qfs),
        "export",
        str(source),
        str(output),
        "--view",
        view,
        *(["--keep", keep] if keep else []),
    ]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    if process.returncode < 0 or "goroutine " in process.stderr:
        raise RuntimeError(f"qfs crashed: {process.stderr}")
    return " ".join(process.stderr.split())[:300] if process.returncode else None


def read_config(directory: Path) -> Any:
    path = directory / "config.json"
    return json.loads((path if path.exists() else directory / "params.json").read_text())


def run_case(
    qfs: Path, source: Source, view: str, keep: str | None, original: Parameters
) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as directory:
        output, decoded = Path(directory, "view"), Path(directory, "decoded")
        if (message := export_view(qfs, source.directory, output, view, keep)) is not None:
            return {"result": "qfs_rejected", "message": message}
        try:
            model = load_checkpoint(output).model
        except Exception as error:
            return {"result": "loader_raised", "message": describe_error(error)}
        references = [(original, TOLERANCES[view])]
        if view != "bf16" and export_view(qfs, output, decoded, "bf16", None) is None:
            # A model may keep state between loads, so only a new one can show a fault.
            is_same_config = read_config(decoded) == read_config(source.directory)
            if is_same_config and (values := load_reference(decoded, source.loader)):
                result = compare_model(model, [*references, (values, DECODING_TOLERANCE)])
                if result["result"] == "right":
                    return result | {"reference_count": 2}
            if values := load_reference(decoded):
                references.append((values, DECODING_TOLERANCE))
        return compare_model(model, references) | {"reference_count": len(references)}


def run_checkpoint(
    qfs: Path, checkpoints: Path, name: str, architecture: str | None, cases: list[tuple[str, str]]
) -> dict[str, Any]:
    """Returns {"lines": ...}, with a line for each (view, keep mode) that applies."""
    source = get_source(checkpoints, name, architecture)
    if not isinstance(source, Source):
        return {"lines": [source]}
    original, globs = source.loader.copy_parameters(), find_keep_globs(source.directory)
    lines = []
    for view, mode in cases:
        if mode in globs:
            line = {"view": view, "keep": mode, "keep_glob": globs[mode], "keep_modes": list(globs)}
            try:
                result = run_case(qfs, source, view, globs[mode], original)
            except Exception as error:
                result = {"result": "harness_failed", "error": describe_error(error)}
            lines.append(line | {"source_format": source.source_format} | result)
            gc.collect(0)  # run_forked disables automatic collection, and models have cycles.
    return {"lines": lines}
