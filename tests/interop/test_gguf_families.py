"""Each family's GGUF view matches llama.cpp's converter, and computes what transformers does."""

import importlib
import os
from pathlib import Path

import gguf
import numpy as np
import pytest
import torch
import transformers

from gguf_models import GGUF_MODELS, save_model
from llama_cpp_cli import find_gguf, run_llama
from qfs_cli import run_qfs

PROMPT = "The quick brown fox jumps over the lazy dog, and 12 cats watch it from the old wall."
MAX_LOGIT_ERROR = 0.003
# transformers gets such weights as BF16, and llama.cpp quantizes the inputs of MXFP4 weights.
MAX_QUANTIZED_LOGIT_ERROR = 0.03
# These depend on the directory's name, or on the patch in convert_with_reference.
IGNORED_KEYS = ("general.name", "general.basename", "general.size_label", "tokenizer.ggml.pre")


@pytest.fixture(scope="module", params=GGUF_MODELS)
def name(request: pytest.FixtureRequest) -> str:
    return request.param


@pytest.fixture(scope="module")
def source(name: str, tmp_path_factory: pytest.TempPathFactory) -> Path:
    return save_model(name, tmp_path_factory.mktemp(name))


def export_gguf(source: Path, view: str, output_directory: Path) -> Path:
    run_qfs("export", source, output_directory, "--view", view)
    return find_gguf(output_directory)


def convert_with_reference(source: Path, path: Path, has_mtp_layer: bool) -> Path:
    """Runs in this process, because the converter's imports take longer than the conversion."""
    with pytest.MonkeyPatch.context() as patch, torch.inference_mode():
        patch.syspath_prepend(os.environ["QFS_LLAMA_SOURCE"])
        conversion = importlib.import_module("conversion")
        settings = conversion.ModelBase.load_hparams(source, False)
        architecture = conversion.get_model_architecture(settings, conversion.ModelType.TEXT)
        model_class = conversion.get_model_class(architecture)
        # The converter recognizes only the vocabularies of released models.
        patch.setattr(conversion.TextModel, "get_vocab_base_pre", lambda *_: "default")
        patch.setattr(model_class, "no_mtp", not has_mtp_layer)
        model_class(source, gguf.LlamaFileType.MOSTLY_BF16, path).write()
    return path


def describe_metadata(reader: gguf.GGUFReader) -> dict[str, object]:
    return {
        key: (field.types, field.contents())
        for key, field in reader.fields.items()
        if not key.startswith("GGUF.") and key not in IGNORED_KEYS
    }


def describe_tensors(reader: gguf.GGUFReader) -> dict[str, object]:
    return {t.name: (t.tensor_type.name, t.shape.tolist()) for t in reader.tensors}


def test_matches_reference_converter(name: str, source: Path, tmp_path: Path) -> None:
    if GGUF_MODELS[name].corrects_converter:
        pytest.skip("the converter's file computes another model")
    actual = gguf.GGUFReader(export_gguf(source, "gguf-bf16", tmp_path / "view"))
    expected = gguf.GGUFReader(
        convert_with_reference(source, tmp_path / "reference.gguf", GGUF_MODELS[name].has_mtp_layer)
    )
    assert describe_tensors(actual) == describe_tensors(expected)
    data_by_name = {tensor.name: tensor.data for tensor in actual.tensors}
    for tensor in expected.tensors:
        # torch's float32 exp is not always correctly rounded.
        if tensor.name.endswith(".ssm_a"):
            np.testing.assert_array_max_ulp(data_by_name[tensor.name], tensor.data, 1)
        else:
            assert data_by_name[tensor.name].tobytes() == tensor.data.tobytes(), tensor.name
    # qfs also writes the keys that the converter leaves to llama.cpp's defaults.
    actual_metadata, expected_metadata = describe_metadata(actual), describe_metadata(expected)
    if GGUF_MODELS[name].view == "mxfp4":
        # The converter declares MXFP4_MOE, and qfs the type of the view.
        del expected_metadata["general.file_type"]
    assert {key: actual_metadata.get(key) for key in expected_metadata} == expected_metadata


def test_logits_match_transformers(name: str, source: Path, tmp_path: Path) -> None:
    path = export_gguf(source, "gguf-f16", tmp_path / "view")
    options = ["--ctx-size", "128", "--threads", "1", "--save-logits", "--prompt", PROMPT]
    run_llama("debug", "--model", path, "--logits-output-dir", tmp_path, *options)
    tokens = np.fromfile(tmp_path / f"llamacpp-{path.stem}-tokens.bin", np.int32)
    actual = np.fromfile(tmp_path / f"llamacpp-{path.stem}.bin", np.float32)

    if GGUF_MODELS[name].view:
        run_qfs("export", source, tmp_path / "decoded", "--view", "bf16")
        source = tmp_path / "decoded"
    model_class = getattr(transformers, GGUF_MODELS[name].class_name)
    model = model_class.from_pretrained(source, dtype=torch.float32)
    with torch.inference_mode():
        expected = model(input_ids=torch.tensor(tokens)[None].long()).logits[0, -1].numpy()
    error = np.linalg.norm(actual - expected) / np.linalg.norm(expected)
    assert error < (MAX_QUANTIZED_LOGIT_ERROR if GGUF_MODELS[name].view else MAX_LOGIT_ERROR)
