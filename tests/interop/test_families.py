"""Tests that transformers loads mounted views of a tiny model of every family."""

from pathlib import Path

import pytest
import torch
from transformers.quantizers.quantizer_finegrained_fp8 import FineGrainedFP8HfQuantizer

import fixtures
from numpy_decoder import read_tensor_entries
from qfs_cli import mount_view, run_qfs
from tiny_models import MODEL_FAMILIES, save_tiny_model
from transformers_loader import compute_tensor_error, load_model

INPUT_IDS = torch.arange(3, 35)[None]
# Random weights do not attenuate rounding error: the relative error of the logits is about 7% for
# FP8 (more with FP8 activations) and 25% for 4 bits. A missing scale or a swapped expert gives
# 100% or more.
LOGIT_TOLERANCES = {"fp8-block128": 0.12, "fp8-dynamic": 0.25, "int4": 0.45}
RECIPE_DIRECTORY = Path(__file__).parent / "recipes"

# transformers cannot load these quantized experts from any quantizer, so views have a guard.
STACKED_FAMILIES = ["mistral4", "gemma4", "qwen3_vl_moe", "qwen3_vl_moe-transposed"]
UNSUPPORTED_VIEWS = {(family, view) for family in STACKED_FAMILIES for view in LOGIT_TOLERANCES}
# t5 accesses `weight`, which a packed checkpoint lacks. kimi_linear has a guard.
UNPACKED_ONLY_FAMILIES = ["t5", "kimi_linear"]
# gpt_oss supports only the mxfp4 view.
QUANTIZABLE_FAMILIES = [family for family in MODEL_FAMILIES if family != "gpt_oss"]


@torch.no_grad()
def compute_logits(directory: Path) -> torch.Tensor:
    model = load_model(directory)
    decoder_inputs = {"decoder_input_ids": INPUT_IDS} if model.config.is_encoder_decoder else {}
    return model(input_ids=INPUT_IDS, use_cache=False, **decoder_inputs).logits


def assert_logits_close(view: Path, source: Path, tolerance: float) -> None:
    assert 0 < compute_tensor_error(compute_logits(view), compute_logits(source)) < tolerance


@pytest.mark.parametrize("view", LOGIT_TOLERANCES)
@pytest.mark.parametrize("family", QUANTIZABLE_FAMILIES)
def test_logits_are_close(
    family: str, view: str, tiny_model_root: Path, request: pytest.FixtureRequest
) -> None:
    source = save_tiny_model(family, tiny_model_root)
    if (family, view) == ("minimax_m3_vl", "fp8-block128"):
        with pytest.raises(AssertionError, match="vLLM ignores this model type's block scales"):
            run_qfs("plan", source, "--view", view)
        return
    if (family, view) in UNSUPPORTED_VIEWS or (family in UNPACKED_ONLY_FAMILIES and view == "int4"):
        request.applymarker(pytest.mark.xfail(reason="unsupported by transformers"))
    with mount_view(source, view) as directory:
        assert_logits_close(directory, source, LOGIT_TOLERANCES[view])


@pytest.mark.parametrize(("family", "view"), sorted(UNSUPPORTED_VIEWS))
def test_unsupported_view_raises(family: str, view: str, tiny_model_root: Path) -> None:
    source = save_tiny_model(family, tiny_model_root)
    assert "Does not load in transformers" in run_qfs("plan", source, "--view", view)
    with (
        mount_view(source, view) as directory,
        pytest.raises(ValueError, match="qfs: transformers"),
    ):
        load_model(directory)


@pytest.mark.parametrize("view", ["fp8-block128", "mxfp4"])
@pytest.mark.parametrize("family", [*STACKED_FAMILIES, "llama4", "qwen3_5_moe-stacked", "gpt_oss"])
def test_stacked_experts_round_trip_to_bf16(
    family: str, view: str, tiny_model_root: Path, tmp_path: Path
) -> None:
    source = save_tiny_model(family, tiny_model_root)
    run_qfs(
        "export", source, tmp_path, "--view", view if family in QUANTIZABLE_FAMILIES else "mxfp4"
    )
    with mount_view(tmp_path, "bf16") as directory:
        decoded_model = load_model(directory)
        for name, original in load_model(source).named_parameters():
            if original.ndim > 1 and original.any():
                assert (
                    compute_tensor_error(decoded_model.get_parameter(name).data, original.data)
                    < 0.13
                ), name


def test_gpt_oss_logits_are_close(tiny_model_root: Path) -> None:
    source = save_tiny_model("gpt_oss", tiny_model_root)
    with mount_view(source, "mxfp4") as directory:
        assert_logits_close(directory, source, LOGIT_TOLERANCES["int4"])


@pytest.mark.parametrize(
    ("family", "recipe"),
    [
        ("llama4", "nvfp4-experts"),  # transformers applies the global scale only for llama4.
        ("qwen3_moe", "int4-experts"),
        ("deepseek_v3", "int4-experts"),
        ("deepseek_v4", "int4-experts"),
        ("mistral3", "int4-experts"),
    ],
)
def test_mixed_recipe_logits_are_close(family: str, recipe: str, tiny_model_root: Path) -> None:
    source = save_tiny_model(family, tiny_model_root)
    with mount_view(source, RECIPE_DIRECTORY / f"{recipe}.yaml") as directory:
        assert_logits_close(directory, source, LOGIT_TOLERANCES["int4"])


@pytest.mark.parametrize("family", ["qwen2_vl", "gemma3", "mixtral", "deepseek_v4"])
def test_skip_list_matches_renamed_modules(family: str, tiny_model_root: Path) -> None:
    source = save_tiny_model(family, tiny_model_root)
    with mount_view(source, "fp8-dynamic", "--keep", "*.layers.1.*") as directory:
        assert_logits_close(directory, source, LOGIT_TOLERANCES["fp8-dynamic"])


def count_elements(dtype: str, directory: Path) -> int:
    shapes = (
        entry["shape"]
        for entry in read_tensor_entries(directory).values()
        if entry["dtype"] == dtype
    )
    return sum(torch.Size(shape).numel() for shape in shapes)


@pytest.mark.parametrize(
    "family", sorted(set(QUANTIZABLE_FAMILIES) - {"llama4", "minimax_m3_vl", *STACKED_FAMILIES})
)
def test_skip_list_yields_expected_fp8_element_count(
    family: str, tiny_model_root: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    # Without a GPU transformers decodes to BF16 and ignores the skip list. With that check
    # disabled, it builds the FP8 model on the meta device and validates the checkpoint against it.
    monkeypatch.setattr(FineGrainedFP8HfQuantizer, "validate_environment", lambda *_, **__: None)
    with mount_view(save_tiny_model(family, tiny_model_root), "fp8-block128") as directory:
        parameters = list(load_model(directory).parameters())
        fp8_element_count = sum(
            parameter.numel() for parameter in parameters if parameter.dtype == torch.float8_e4m3fn
        )
        assert fp8_element_count == count_elements("F8_E4M3", directory) > 0


@pytest.mark.parametrize("family", MODEL_FAMILIES)
def test_go_fixture_is_up_to_date(family: str, tiny_model_root: Path) -> None:
    fixture_entries = fixtures.FIXTURE_PATH.read_text().strip().split("\n\n")
    assert (
        fixtures.format_fixture_entry(save_tiny_model(family, tiny_model_root)) in fixture_entries
    )
