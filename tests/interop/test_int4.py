"""Tests that transformers and vLLM read int4 views that mix group sizes and zero points."""

import json
from pathlib import Path

import pytest
import torch
import transformers

import pretrained
from llama_cpp_cli import join_topics
from numpy_decoder import Checkpoint
from qfs_cli import mount_view, run_qfs
from test_imatrix import create_imatrix
from tiny_models import MODEL_SPECS, build_tiny_config, filter_config_fields
from transformers_loader import compute_tensor_error, load_model
from vllm_client import ProbeClient, start_probe

# 128 then divides at most the rows of o_proj, of latent projections and of a dense down_proj.
UNALIGNED_SIZES = {"hidden_size": 192, "moe_intermediate_size": 160}
# Maps each family to the (group size, is symmetric) pairs of its view.
EXPECTED_GROUPS = {
    "llama": {(128, False), (64, False)},
    "phi3": {(128, False), (64, False)},
    "mixtral": {(128, False), (64, False), (64, True)},
    "qwen2_moe": {(64, False), (32, True)},
    "deepseek_v3": {(128, False), (64, False), (32, True)},
}


def save_unaligned_model(family: str, parent_directory: Path) -> Path:
    directory = parent_directory / f"{family}-unaligned"
    if not directory.exists():
        class_name, overrides = MODEL_SPECS[family]
        sizes = filter_config_fields(transformers.CONFIG_MAPPING[family], UNALIGNED_SIZES)
        config = build_tiny_config(family, overrides | sizes)
        torch.manual_seed(0)
        getattr(transformers, class_name)(config).to(torch.bfloat16).save_pretrained(directory)
    return directory


@pytest.mark.parametrize("family", EXPECTED_GROUPS)
@torch.no_grad()
def test_transformers_decodes_like_qfs(family: str, tiny_model_root: Path, tmp_path: Path) -> None:
    source = save_unaligned_model(family, tiny_model_root)
    run_qfs("export", source, tmp_path, "--view", "int4")
    settings = json.loads((tmp_path / "config.json").read_text())["quantization_config"]
    weights = [group["weights"] for group in settings["config_groups"].values()]
    assert {(item["group_size"], item["symmetric"]) for item in weights} == EXPECTED_GROUPS[family]
    token_ids = torch.arange(3, 11)[None]
    with mount_view(tmp_path, "bf16") as directory:
        expected = load_model(directory)(token_ids).logits
    assert torch.equal(load_model(tmp_path)(token_ids).logits, expected)
    assert 0 < compute_tensor_error(expected, load_model(source)(token_ids).logits) < 0.45


@pytest.mark.parametrize("family", EXPECTED_GROUPS)
def test_vllm_fills_every_parameter(
    family: str, tiny_model_root: Path, query_vllm: ProbeClient
) -> None:
    with mount_view(save_unaligned_model(family, tiny_model_root), "int4") as directory:
        assert query_vllm(load=directory) == {
            "quantization": "compressed-tensors",
            "uninitialized": [],
        }


def test_vllm_loads_zero_points_of_experts(
    tiny_model_root: Path, tmp_path: Path, query_vllm: ProbeClient
) -> None:
    recipe_path = tmp_path / "recipe.yaml"
    recipe_path.write_text("base: int4\nsymmetric: false\n")
    with mount_view(save_unaligned_model("mixtral", tiny_model_root), recipe_path) as directory:
        assert query_vllm(load=directory)["uninitialized"] == []
        with pytest.raises(ValueError, match="zero points of routed experts"):
            load_model(directory)


@pytest.mark.slow
def test_vllm_generates_from_folded_view(tmp_path: Path) -> None:
    source = pretrained.download_model(pretrained.PARTIAL_BLOCK_MODEL)
    prompt, expected_word = pretrained.PROMPTS[pretrained.PARTIAL_BLOCK_MODEL]
    imatrix = create_imatrix(source, tmp_path / "imatrix.gguf", join_topics("compound"), 256)
    norm_name = "model.layers.0.input_layernorm.weight"
    with (
        mount_view(source, "int4", "--imatrix", str(imatrix)) as directory,
        start_probe() as send_request,
    ):
        folded_norm = Checkpoint(directory).decode_tensor(norm_name)
        assert (folded_norm != Checkpoint(source).decode_tensor(norm_name)).any()
        assert expected_word in send_request(generate=directory, prompt=prompt)["text"]
