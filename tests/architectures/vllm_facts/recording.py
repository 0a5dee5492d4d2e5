"""Records what a model under construction requests from its quantization config."""

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

from safetensors.torch import save_file
from vllm.model_executor.layers.fused_moe import RoutedExperts
from vllm.model_executor.layers.fused_moe.unquantized_fused_moe_method import (
    UnquantizedFusedMoEMethod,
)
from vllm.model_executor.layers.linear import LinearBase, UnquantizedLinearMethod

from construction import construct_model, create_engine_config
from schemes import BLOCK_SIZE, create_quantization_config


@dataclass
class Request:
    """One call of get_quant_method, with the config's state at that time."""

    prefix: str
    mappers: list[Any]
    packed_modules: dict[str, list[str]]
    # Names that the model's own code has added to the skip list.
    skip_list: list[str]
    is_quantized: bool


@dataclass
class Recording:
    config: Any
    model: Any
    requests: dict[Any, Request]  # Keyed by layer.


def has_supported_shape(scheme: str, layer: Any) -> bool:
    if isinstance(layer, RoutedExperts):
        moe = layer.moe_config
        sizes = [moe.hidden_dim, moe.intermediate_size_per_partition]
    elif scheme == "int4":
        sizes = [layer.input_size]
    else:
        sizes = getattr(layer, "output_sizes", [])[:-1]
    return scheme == "fp8-dynamic" or all(size % BLOCK_SIZE == 0 for size in sizes)


def record_construction(config_json: dict[str, Any], scheme: str, quantize: bool) -> Recording:
    """Constructs a model on the meta device. Unless quantize is set, all layers stay BF16."""
    with tempfile.TemporaryDirectory() as directory:
        quantization = {"quantization_config": create_quantization_config(scheme)}
        file_name = "config.json" if "architectures" in config_json else "params.json"
        Path(directory, file_name).write_text(json.dumps(config_json | quantization))
        if file_name == "params.json":  # vLLM detects Mistral's format by this file.
            save_file({}, Path(directory, "consolidated.safetensors"))
        config = create_engine_config(Path(directory))
        config_class = type(config.quant_config)
        get_method, apply_mapper = config_class.get_quant_method, config_class.apply_vllm_mapper
        requests: dict[Any, Request] = {}

        def record_mapper(self: Any, mapper: Any) -> None:
            self.recorded_mappers = [*getattr(self, "recorded_mappers", []), mapper]
            apply_mapper(self, mapper)

        def record_request(self: Any, layer: Any, prefix: str) -> Any:
            is_linear = isinstance(layer, LinearBase | RoutedExperts)
            is_quantized = is_linear and quantize and has_supported_shape(scheme, layer)
            requests[layer] = Request(
                prefix,
                getattr(self, "recorded_mappers", []),
                dict(self.packed_modules_mapping),
                list(getattr(self, "ignored_layers", None) or getattr(self, "ignore", [])),
                is_quantized,
            )
            if is_quantized or not is_linear:
                return get_method(self, layer, prefix)
            if isinstance(layer, RoutedExperts):
                return UnquantizedFusedMoEMethod(layer.moe_config)
            return UnquantizedLinearMethod()

        with mock.patch.multiple(
            config_class, get_quant_method=record_request, apply_vllm_mapper=record_mapper
        ):
            model = construct_model(config, "meta")
    # A constructor may discard layers that it has built.
    return Recording(config, model, {m: requests[m] for m in model.modules() if m in requests})
