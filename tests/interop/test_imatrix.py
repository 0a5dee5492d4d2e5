"""qfs reads what llama-imatrix writes, and a fold alone leaves a model's logits unchanged."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import gguf
import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from gguf_models import GGUF_MODELS, save_model
from llama_cpp_cli import EVALUATION_TEXT, join_topics
from pretrained import (
    PARTIAL_BLOCK_MODEL,
    compute_kl_divergence,
    compute_log_probs,
    download_model,
)
from qfs_cli import mount_view, run_qfs
from transformers_loader import load_model

# A variant changes only rope settings or the source's encoding.
MODEL_NAMES = [name for name in GGUF_MODELS if "-" not in name]
UNFOLDED_MODELS = {"gpt_oss"}
# These are relative to the norm of the logits. The first allows for float32 rounding.
MAX_FOLD_ERROR = 2e-5
MIN_INCOMPLETE_FOLD_ERROR = 5e-4


def create_imatrix(source: Path, path: Path, text: str, chunk_size: int, *options: str) -> Path:
    """Runs the command of the manual."""
    text_path = path.with_suffix(".txt")
    text_path.write_text(text)
    sizes = ["--ctx-size", str(chunk_size), "--batch-size", str(chunk_size), "--chunks", "2"]
    command: list[str | Path] = ["llama-imatrix", "-m", "{}", "-f", text_path, "-o", path]
    run_qfs("run", source, "--view", "gguf-q8_0", "--", *command, "--no-ppl", *sizes, *options)
    return path


def randomize_imatrix(path: Path) -> None:
    """A random model's inputs are too uniform for a fold to have a visible effect."""
    reader, generator = gguf.GGUFReader(path, "r+"), np.random.default_rng(0)
    for tensor in reader.tensors:
        if tensor.name.endswith(".in_sum2"):
            tensor.data[...] *= generator.lognormal(sigma=4, size=tensor.data.shape)
    reader.data.flush()


@pytest.fixture(scope="module")
def dumpfolds(tmp_path_factory: pytest.TempPathFactory) -> Path:
    path = tmp_path_factory.mktemp("bin") / "dumpfolds"
    subprocess.run(["go", "build", "-o", path], cwd=Path(__file__).parent / path.name, check=True)
    return path


def find_values(tensors: dict[str, torch.Tensor], name: str) -> torch.Tensor:
    """Returns a tensor, or the part of a stack that qfs names as one expert's weight."""
    if name in tensors:
        return tensors[name]
    match = re.fullmatch(r"(.*)\.(\d+)\.(gate|up|down)_proj\.weight", name)
    assert match, name
    experts, index, projection = match[1], int(match[2]), match[3]
    if projection == "down":
        return tensors[f"{experts}.down_proj"][index]
    return tensors[f"{experts}.gate_up_proj"][index].chunk(2)[projection == "up"]


@torch.no_grad()
def compute_logits(name: str, source: Path, replacements: list[Path]) -> torch.Tensor:
    """Runs the model in float32, with the tensors that have files in replacements."""
    directory = shutil.copytree(source, source.with_name("replaced"), dirs_exist_ok=True)
    shard = directory / "model.safetensors"
    tensors = {key: tensor.float() for key, tensor in load_file(shard).items()}
    for path in replacements:
        values = find_values(tensors, path.name)
        values.copy_(torch.from_numpy(np.fromfile(path, np.float32)).view_as(values))
    save_file(tensors, shard, {"format": "pt"})
    model_class = getattr(transformers, GGUF_MODELS[name].class_name)
    model = model_class.from_pretrained(directory, dtype=torch.float32)
    return model(input_ids=torch.arange(10, 42)[None]).logits


def group_by_kind(paths: list[Path]) -> dict[str, list[Path]]:
    groups: dict[str, list[Path]] = {}
    for path in paths:
        groups.setdefault(re.sub(r"\.\d+\.", ".*.", path.name), []).append(path)
    return groups


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_fold_alone_preserves_logits(name: str, dumpfolds: Path, tmp_path: Path) -> None:
    source = save_model(name, tmp_path)
    imatrix = create_imatrix(source, tmp_path / "imatrix.gguf", EVALUATION_TEXT[:4000], 128)
    randomize_imatrix(imatrix)
    view = "mxfp4" if name == "gpt_oss" else "int4"
    plan = json.loads(run_qfs("plan", source, "--view", view, "--imatrix", imatrix, "--json"))
    (report,) = plan["views"]
    for modules in report["modules"]:
        # llama.cpp does not run the layers for multi-token prediction.
        if modules["converts"] and not re.search(r"^mtp\.|experts\.", modules["pattern"]):
            assert "importance-weighted" in modules["reason"], modules
    if not report["imatrix"]["folded_into"]:
        assert name in UNFOLDED_MODELS
        return

    dump_directory = tmp_path / "folded"
    dump_directory.mkdir()
    subprocess.run([dumpfolds, source, view, imatrix, dump_directory], check=True)
    folded_paths = sorted(dump_directory.iterdir())
    expected = compute_logits(name, source, [])

    def measure_error(paths: list[Path]) -> float:
        return float((compute_logits(name, source, paths) - expected).norm() / expected.norm())

    assert measure_error(folded_paths) < MAX_FOLD_ERROR
    for kind, omitted_paths in group_by_kind(folded_paths).items():
        remaining_paths = [path for path in folded_paths if path not in omitted_paths]
        assert measure_error(remaining_paths) > MIN_INCOMPLETE_FOLD_ERROR, kind


@pytest.mark.parametrize("name", ["llama", "qwen3_moe"])
def test_legacy_format_has_the_same_effect(name: str, tmp_path: Path) -> None:
    source, text = save_model(name, tmp_path), EVALUATION_TEXT[:4000]
    current = create_imatrix(source, tmp_path / "imatrix.gguf", text, 128)
    legacy = create_imatrix(source, tmp_path / "imatrix.dat", text, 128, "--output-format", "dat")
    run_qfs("export", source, tmp_path / "current", "--view", "int4", "--imatrix", current)
    run_qfs("export", source, tmp_path / "legacy", "--view", "int4", "--imatrix", legacy)
    # The legacy format rounds each mean once more, which can change a few codes.
    run_qfs("diff", tmp_path / "current", tmp_path / "legacy", "--max-error", "0.01")


def test_imatrix_of_the_manual_lowers_kl_divergence(tmp_path: Path) -> None:
    source = download_model(PARTIAL_BLOCK_MODEL)
    text = join_topics("compound", "exceptions")
    imatrix = create_imatrix(source, tmp_path / "imatrix.gguf", text, 256)

    def predict(directory: Path) -> torch.Tensor:
        return compute_log_probs(load_model(directory), directory)[0]

    original = predict(source)
    with mount_view(source, "int4") as directory:
        uncalibrated = compute_kl_divergence(original, predict(directory))
    with mount_view(source, "int4", "--imatrix", str(imatrix)) as directory:
        calibrated = compute_kl_divergence(original, predict(directory))
    print(f"\nKL divergence: {uncalibrated:.4f} without the matrix, {calibrated:.4f} with it")
    assert calibrated < 0.85 * uncalibrated
