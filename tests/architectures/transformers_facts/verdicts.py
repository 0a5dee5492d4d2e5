"""Loads a view with transformers and compares it with the view's BF16 decoding."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import transformers
from transformers.quantizers.base import SequentialLlama4TextExperts
from transformers.quantizers.quantizer_finegrained_fp8 import FineGrainedFP8HfQuantizer

from .forking import describe_error
from .model_inputs import compute_output
from .name_patterns import get_pattern

# Relative L2 errors. A loader may round a product to BF16 once more than qfs does.
WEIGHT_TOLERANCE = 0.005
OUTPUT_TOLERANCE = 0.05
# The FP8 kernels always round activations.
FP8_KERNEL_TOLERANCE = 0.3
# 4-bit rounding stays below this; a transposed or swapped matrix has an error of 1.4.
SOURCE_TOLERANCE = 0.3


@dataclass
class Reference:
    tensors: dict[str, torch.Tensor]
    missing_keys: set[str]
    unexpected_keys: set[str]
    output: torch.Tensor | None


def load_model(class_name: str, directory: Path, device: str) -> tuple[Any, dict[str, Any]]:
    torch.default_generator.manual_seed(0)
    return getattr(transformers, class_name).from_pretrained(
        directory, output_loading_info=True, device_map=None if device == "cpu" else device
    )


def compute_reference_output(model: Any) -> torch.Tensor | None:
    with contextlib.suppress(Exception):  # The generic inputs do not fit every model.
        output = compute_output(model)
        if output.isfinite().all():
            return output
    return None


def create_reference(model: Any, report: dict[str, Any], run_forward: bool) -> Reference:
    tensors = {name: parameter.data for name, parameter in model.named_parameters()}
    output = compute_reference_output(model) if run_forward else None
    return Reference(tensors, set(report["missing_keys"]), set(report["unexpected_keys"]), output)


def are_bytes_equal(first: torch.Tensor, second: torch.Tensor) -> bool:
    # torch.equal is several times faster on int64 than on BF16.
    with contextlib.suppress(RuntimeError):  # The strides or the size do not allow the view.
        first, second = first.view(torch.int64), second.view(torch.int64)
    return bool(torch.equal(first, second))


def compute_error(actual: torch.Tensor | None, expected: torch.Tensor) -> float:
    if actual is None or actual.shape != expected.shape:
        return float("inf")
    if actual.dtype == expected.dtype and are_bytes_equal(actual, expected):
        return 0.0
    expected = expected.detach().float()
    difference = (actual.detach().float() - expected).norm()
    if difference == 0:
        return 0.0
    return float((difference / expected.norm()).nan_to_num(float("inf")))


def find_mismatches(
    tensors: dict[str, torch.Tensor], reference: Reference, tolerance: float
) -> Iterator[str]:
    for name, expected in reference.tensors.items():
        if name not in reference.missing_keys:
            error = compute_error(tensors.get(name), expected)
            if error > tolerance:
                yield f"{name}: error {error:.3g}"


def collect_tensors(model: Any) -> dict[str, torch.Tensor]:
    """Returns the parameters under the names that they have in an unquantized model."""
    tensors = dict(model.named_parameters(remove_duplicate=False))
    for name, experts in model.named_modules():
        if isinstance(experts, SequentialLlama4TextExperts):
            gate_up = [torch.cat([item.gate_proj.weight, item.up_proj.weight]) for item in experts]
            down = [item.down_proj.weight for item in experts]
            tensors[f"{name}.gate_up_proj"] = torch.stack(gate_up).mT
            tensors[f"{name}.down_proj"] = torch.stack(down).mT
    return tensors


def dequantize_native_fp8(model: Any) -> dict[str, torch.Tensor]:
    """Applies each scale as the FP8 kernels do: with the block size of the config."""
    tensors = dict(model.named_parameters(remove_duplicate=False))
    block_size = model.hf_quantizer.quantization_config.weight_block_size
    for name, codes in tensors.items():
        scale = tensors.get(f"{name}_scale_inv")
        if scale is not None:
            scale = scale.float()
            if block_size:
                scale = scale.repeat_interleave(block_size[0], -2)[..., : codes.shape[-2], :]
                scale = scale.repeat_interleave(block_size[1], -1)[..., : codes.shape[-1]]
            tensors[name] = codes.float() * scale
    return tensors


def run_without_activation_rounding(model: Any, reference: Reference) -> torch.Tensor | None:
    """Decompresses model in place. Returns its output if reference has one."""
    for name, parameter in model.named_parameters():
        if name in reference.missing_keys and parameter.shape == reference.tensors[name].shape:
            parameter.data = reference.tensors[name].to(parameter.dtype, copy=True)
    if reference.output is None:
        if hasattr(model, "ct_decompress_hook"):
            model.hf_quantizer.compressor.decompress_model(model)
        return None
    output = compute_output(model)  # Raises if the forward pass of a user would.
    schemes = [getattr(module, "quantization_scheme", None) for module in model.modules()]
    if not any(scheme and scheme.input_activations for scheme in schemes):
        return output
    for module in model.modules():
        module.quantization_enabled = False
    return compute_output(model)


def run_fp8_kernels(model: Any, reference: Reference) -> torch.Tensor | None:
    if reference.output is None or reference.missing_keys or model.device.type == "cpu":
        return None
    with contextlib.suppress(ImportError):  # The kernels are an optional download.
        return compute_output(model)
    return None


def is_in_absent_block(name: str, reference: Reference) -> bool:
    """Whether the class initializes this numbered layer randomly for the source too."""
    module = name.rpartition(".")[0]
    return get_pattern(module) != module and f"{module}.weight" in reference.missing_keys


def judge_view(
    class_name: str,
    directory: Path,
    get_reference: Callable[[], Reference],
    device: str,
    native_fp8: bool,
) -> dict[str, Any]:
    """native_fp8 builds the FP8 modules that a GPU gets. A CPU compares their weights only."""
    patch = mock.patch.object(FineGrainedFP8HfQuantizer, "validate_environment")
    try:
        with patch if native_fp8 and device == "cpu" else contextlib.nullcontext():
            model, report = load_model(class_name, directory, device)
    except Exception as error:
        return {"verdict": "loader-raised", "stage": "load", "error": describe_error(error)}
    reference = get_reference()
    missing_keys = sorted(set(report["missing_keys"]) - reference.missing_keys)
    if missing_keys and all(is_in_absent_block(name, reference) for name in missing_keys):
        return {"verdict": "source-incomplete"}
    run_model = run_fp8_kernels if native_fp8 else run_without_activation_rounding
    try:
        output = run_model(model, reference)
    except Exception as error:
        # A missing weight_shape is uninitialized memory, which raises only by chance.
        if shapes := sorted(name for name in report["missing_keys"] if "weight_shape" in name):
            return {"verdict": "silently-wrong", "faults": [f"{shapes[0]}: missing"]}
        return {"verdict": "loader-raised", "stage": "forward", "error": describe_error(error)}
    tensors = dequantize_native_fp8(model) if native_fp8 else collect_tensors(model)

    faults = [f"{name}: missing" for name in missing_keys]
    faults += find_mismatches(tensors, reference, WEIGHT_TOLERANCE)
    # A class that lacks a module also reports the scales of that module as unexpected.
    unused_modules = {name.rpartition(".")[0] for name in reference.unexpected_keys}
    faults += [
        f"{name}: unexpected"
        for name in sorted(report["unexpected_keys"])
        if name.rpartition(".")[0] not in unused_modules
    ]
    if output is not None and reference.output is not None:
        output_error = compute_error(output, reference.output)
        if output_error > (FP8_KERNEL_TOLERANCE if native_fp8 else OUTPUT_TOLERANCE):
            faults.insert(0, f"output: error {output_error:.3g}")
    result = {"verdict": "silently-wrong" if faults else "right", "ran_forward": output is not None}
    return result | ({"fault_count": len(faults), "faults": faults[:4]} if faults else {})
