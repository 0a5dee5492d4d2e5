"""Runs in vLLM's environment. Reads one JSON request per line and writes one response per line.

{"load": DIRECTORY} runs vLLM's config parser, model constructor and weight loader.
{"compare": DIRECTORY, "original": DIRECTORY} compares block-FP8 weights with the original's.
{"generate": DIRECTORY, "prompt": TEXT} starts the full engine and must be the only request.
"""

import json
import os
import re
import sys
import tempfile
import traceback
from contextlib import ExitStack
from importlib import import_module
from operator import call
from typing import Any
from unittest import mock

import torch
from vllm import LLM, EngineArgs, SamplingParams
from vllm.config import set_current_vllm_config
from vllm.distributed import (
    destroy_model_parallel,
    init_distributed_environment,
    initialize_model_parallel,
)
from vllm.model_executor.model_loader import get_model_loader
from vllm.utils.torch_utils import set_default_torch_dtype

import vllm_int4_kernel

ENGINE_OPTIONS: dict[str, Any] = {
    "dtype": "bfloat16",
    "enforce_eager": True,
    "max_model_len": 128,
    "max_num_seqs": 1,
    "kv_cache_memory_bytes": 1 << 27,
}
QUANTIZATION_PACKAGE = "vllm.model_executor.layers.quantization"
# KV-cache scales are optional, and 16-bit activations have no input scale.
OPTIONAL_PARAMETER_PATTERN = re.compile(r"\.(q|k|v|prob)_(scale|zero_point)$|input_global_scale$")


def mock_kernel_selection(exit_stack: ExitStack) -> None:
    """Most schemes have only GPU kernels, so kernel selection would fail before loading."""
    import_module(QUANTIZATION_PACKAGE + ".fp8")
    import_module(QUANTIZATION_PACKAGE + ".mxfp4")
    for moe_scheme in ("w4a4_mxfp4", "w4a4_nvfp4", "w8a8_fp8", "w8a8_int8", "wna16"):
        package = QUANTIZATION_PACKAGE + ".compressed_tensors.compressed_tensors_moe"
        import_module(f"{package}.compressed_tensors_moe_{moe_scheme}")
    modules = [
        module for name, module in sys.modules.items() if name.startswith(QUANTIZATION_PACKAGE)
    ]
    for module in modules:
        for name in list(vars(module)):
            mock_kernel = mock.MagicMock(__name__="NoKernel")
            if name.startswith(("init_", "choose_")) and name.endswith("_linear_kernel"):
                exit_stack.enter_context(mock.patch.object(module, name, return_value=mock_kernel))
            elif name.startswith("select_") and name.endswith("_moe_backend"):
                exit_stack.enter_context(
                    mock.patch.object(module, name, return_value=(mock_kernel, mock_kernel))
                )


def load_prefilled_parameters(fill_byte: int, config: Any) -> dict[str, torch.Tensor]:
    """Builds the model, fills its parameters with fill_byte, and then loads the checkpoint."""
    loader = get_model_loader(config.load_config)
    config.compilation_config.static_forward_context.clear()
    with set_default_torch_dtype(config.model_config.dtype):
        model = loader.create_model(config, config.model_config)
        for parameter in model.parameters():
            parameter.data.untyped_storage().fill_(fill_byte)
        loader.load_weights(model, config.model_config)
    return {name: parameter.data for name, parameter in model.named_parameters()}


def view_as_bytes(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.reshape(-1).view(torch.uint8)


def load_checkpoint(
    directory: str, temp_directory: str
) -> tuple[dict[str, Any], dict[str, torch.Tensor]]:
    engine_args = EngineArgs(directory, skip_tokenizer_init=True, **ENGINE_OPTIONS)
    config = engine_args.create_engine_config()
    with ExitStack() as exit_stack:
        exit_stack.enter_context(set_current_vllm_config(config))
        if not torch.distributed.is_initialized():
            init_distributed_environment(1, 0, f"file://{temp_directory}/store", 0, "gloo")
        initialize_model_parallel()
        exit_stack.callback(destroy_model_parallel)
        mock_kernel_selection(exit_stack)
        # vLLM does not always detect a missing scale. A parameter that differs between the two
        # loads is uninitialized.
        parameters = load_prefilled_parameters(0x00, config)
        reloaded_parameters = load_prefilled_parameters(0x11, config)
    uninitialized = [
        name
        for name, parameter in parameters.items()
        if not OPTIONAL_PARAMETER_PATTERN.search(name)
        and not torch.equal(view_as_bytes(parameter), view_as_bytes(reloaded_parameters[name]))
    ]
    response = {"quantization": config.model_config.quantization, "uninitialized": uninitialized}
    return response, parameters


def compare_weights(directory: str, original: str, temp_directory: str) -> dict[str, Any]:
    """Returns the maximum relative error of the block-FP8 matrices after fusing and stacking."""
    _, actual = load_checkpoint(directory, temp_directory)
    _, expected = load_checkpoint(original, temp_directory)
    errors = []
    for name, codes in actual.items():
        if codes.dtype == torch.float8_e4m3fn:
            scales = (
                actual[name + "_scale_inv"].repeat_interleave(128, -1).repeat_interleave(128, -2)
            )
            values = codes.float() * scales[..., : codes.shape[-2], : codes.shape[-1]]
            errors.append(float((values - expected[name]).norm() / expected[name].float().norm()))
    return {"max_error": max(errors)}


def generate_text(directory: str, prompt: str) -> dict[str, Any]:
    sampling_params = SamplingParams(temperature=0, max_tokens=10)
    vllm_int4_kernel.install_if_missing()
    (result,) = LLM(directory, **ENGINE_OPTIONS).generate([prompt], sampling_params)
    return {"text": result.outputs[0].text}


def main() -> None:
    response_stream = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # vLLM logs to standard output.
    # vLLM inspects each architecture in a subprocess, which takes 10 s per architecture.
    in_process_inspection = mock.patch(
        "vllm.model_executor.models.registry._run_in_subprocess", call
    )
    with in_process_inspection, tempfile.TemporaryDirectory() as temp_directory:
        for line in sys.stdin:
            request = json.loads(line)
            try:
                if "load" in request:
                    response, _ = load_checkpoint(request["load"], temp_directory)
                elif "compare" in request:
                    response = compare_weights(
                        request["compare"], request["original"], temp_directory
                    )
                else:
                    response = generate_text(request["generate"], request["prompt"])
            except Exception as error:
                traceback.print_exc()
                response = {"error": repr(error)}
            print(json.dumps(response), file=response_stream, flush=True)


if __name__ == "__main__":
    main()
