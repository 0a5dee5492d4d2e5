"""Tests that vLLM loads mounted views."""

from pathlib import Path

import pytest
from safetensors.torch import load_file, save_file

import pretrained
from qfs_cli import COMPRESSED_VIEWS, mount_view, run_qfs
from tiny_models import MODEL_FAMILIES, save_tiny_model
from vllm_client import ProbeClient, start_probe

QUANTIZATION_METHODS = {"bf16": None, "fp8-block128": "fp8"} | dict.fromkeys(
    COMPRESSED_VIEWS, "compressed-tensors"
)
# vLLM's CPU build cannot load these families as transformers saves them, even unquantized.
UNSUPPORTED_FAMILIES = {
    "deepseek_v32",
    "deepseek_v4",
    "gemma3",
    "glm_moe_dsa",
    "kimi_k25",
    "kimi_linear",
    "minimax",
    "minimax_m3_vl",
    "t5",
}
SUPPORTED_FAMILIES = [
    family
    for family in MODEL_FAMILIES
    if family not in UNSUPPORTED_FAMILIES and family != "gpt_oss"
]
MISSING_KERNEL_ERRORS = {
    "fp8-block128": "requires AMX tile support",
    "mxfp4": "Failed to find a kernel that can implement the MXFP4 linear layer",
    "nvfp4": "Marlin FP4 not available",
}
RELEASE_LAYOUTS = {"qwen3_vl_moe": "qwen3_vl_moe-transposed"}
RECIPE_PATHS = sorted((Path(__file__).parent / "recipes").glob("*.yaml"))


def get_quantization_method(family: str, view: str) -> str | None:
    return "compressed-tensors" if family == "llama4" else QUANTIZATION_METHODS[view]


@pytest.mark.parametrize("view", QUANTIZATION_METHODS)
def test_loader_accepts_pretrained_model(view: str, query_vllm: ProbeClient) -> None:
    with mount_view(pretrained.download_model(pretrained.PARTIAL_BLOCK_MODEL), view) as directory:
        assert query_vllm(load=directory) == {
            "quantization": QUANTIZATION_METHODS[view],
            "uninitialized": [],
        }


@pytest.mark.parametrize("view", ["fp8-block128", "nvfp4"])
@pytest.mark.parametrize("family", SUPPORTED_FAMILIES)
def test_loader_accepts_family(
    family: str,
    view: str,
    tiny_model_root: Path,
    query_vllm: ProbeClient,
    request: pytest.FixtureRequest,
) -> None:
    source = save_tiny_model(family, tiny_model_root)
    if (family, view) == ("mistral3", "fp8-block128"):
        assert "Does not load in vLLM" in run_qfs("plan", source, "--view", view)
        request.applymarker(pytest.mark.xfail(reason="vLLM renames weight_scale_inv for mistral3"))
    with mount_view(source, view) as directory:
        assert query_vllm(load=directory) == {
            "quantization": get_quantization_method(family, view),
            "uninitialized": [],
        }
        if view == "fp8-block128":
            # vLLM reads Qwen3-VL-MoE's unquantized stacked experts only in the release layout.
            original = save_tiny_model(RELEASE_LAYOUTS.get(family, family), tiny_model_root)
            assert query_vllm(compare=directory, original=original)["max_error"] < 0.03


@pytest.mark.parametrize("view", ["fp8-dynamic", "int8", "int4", "mxfp4"])
def test_loader_accepts_experts(view: str, tiny_model_root: Path, query_vllm: ProbeClient) -> None:
    with mount_view(save_tiny_model("qwen2_moe", tiny_model_root), view) as directory:
        assert query_vllm(load=directory) == {
            "quantization": QUANTIZATION_METHODS[view],
            "uninitialized": [],
        }


def test_loader_accepts_mxfp8(tiny_model_root: Path, query_vllm: ProbeClient) -> None:
    with mount_view(save_tiny_model("llama", tiny_model_root), "mxfp8") as directory:
        assert query_vllm(load=directory) == {
            "quantization": "compressed-tensors",
            "uninitialized": [],
        }


def test_loader_accepts_gpt_oss(tiny_model_root: Path, query_vllm: ProbeClient) -> None:
    with mount_view(save_tiny_model("gpt_oss", tiny_model_root), "mxfp4") as directory:
        assert query_vllm(load=directory) == {"quantization": "gpt_oss_mxfp4", "uninitialized": []}


@pytest.mark.parametrize("view", ["fp8-block128", "int4"])
@pytest.mark.parametrize("family", ["mixtral", "qwen3_moe", "qwen3_5_moe-stacked", "llama4"])
def test_loader_applies_skip_list(
    family: str, view: str, tiny_model_root: Path, query_vllm: ProbeClient
) -> None:
    keep_flags = ["--keep", "*.layers.1.*.experts", "--keep", "*.layers.1.self_attn.*"]
    with mount_view(save_tiny_model(family, tiny_model_root), view, *keep_flags) as directory:
        assert query_vllm(load=directory) == {
            "quantization": get_quantization_method(family, view),
            "uninitialized": [],
        }


@pytest.mark.parametrize("recipe", RECIPE_PATHS, ids=lambda recipe: recipe.stem)
@pytest.mark.parametrize("family", ["mixtral", "deepseek_v3", "qwen3_5_moe-stacked", "llama4"])
def test_loader_accepts_mixed_recipe(
    family: str, recipe: Path, tiny_model_root: Path, query_vllm: ProbeClient
) -> None:
    with mount_view(save_tiny_model(family, tiny_model_root), recipe) as directory:
        assert query_vllm(load=directory) == {
            "quantization": "compressed-tensors",
            "uninitialized": [],
        }


def test_probe_detects_missing_scale(
    tiny_model_root: Path, tmp_path: Path, query_vllm: ProbeClient
) -> None:
    run_qfs(
        "export", save_tiny_model("qwen3_moe", tiny_model_root), tmp_path, "--view", "fp8-block128"
    )
    tensors = load_file(tmp_path / "model.safetensors")
    del tensors["model.layers.1.mlp.experts.2.up_proj.weight_scale_inv"]
    save_file(tensors, tmp_path / "model.safetensors")
    (uninitialized_name,) = query_vllm(load=tmp_path)["uninitialized"]
    assert uninitialized_name.endswith("w13_weight_scale_inv")


@pytest.mark.parametrize("view", QUANTIZATION_METHODS)
@pytest.mark.slow
def test_engine_generates_expected_text(view: str) -> None:
    prompt, expected_word = pretrained.PROMPTS[pretrained.PARTIAL_BLOCK_MODEL]
    with (
        mount_view(pretrained.download_model(pretrained.PARTIAL_BLOCK_MODEL), view) as directory,
        start_probe() as send_request,
    ):
        response = send_request(generate=directory, prompt=prompt)
    print(f"\n{view}: {response}")
    if view in MISSING_KERNEL_ERRORS and MISSING_KERNEL_ERRORS[view] in response.get("error", ""):
        pytest.skip(MISSING_KERNEL_ERRORS[view])
    assert expected_word in response["text"]
