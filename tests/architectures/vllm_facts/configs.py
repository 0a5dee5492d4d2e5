"""Creates small configs in which every kind of module of an architecture appears."""

import json
import re
from collections.abc import Callable
from typing import Any

import transformers
from transformers import CONFIG_MAPPING, AutoConfig, PreTrainedConfig
from vllm.transformers_utils.config import _CONFIG_REGISTRY

import config_tables as tables

LAYER_COUNT = 4
EXPERT_COUNT = 4
LAYER_COUNT_FIELDS = (
    "num_hidden_layers",
    "num_layers",
    "n_layer",
    "n_layers",
    "depth",
    "encoder_layers",
    "decoder_layers",
)
EXPERT_COUNT_FIELDS = ("num_experts", "num_local_experts", "n_routed_experts", "moe_num_experts")
# The config class restores these, and some classes reject them as arguments.
DERIVED_FIELDS = ("_name_or_path", "output_attentions", "per_layer_config")
# Each replaces a field that the config has.
REDUCED_FIELDS: dict[str, Any] = {
    "attn_layer_indices": [1],
    "attn_layer_offset": 1,
    "attn_layer_period": 2,
    "deepstack_visual_indexes": [0],
    "first_k_dense_replace": 1,
    "moe_k": 2,
    "moe_layer_end_index": LAYER_COUNT - 1,
    "moe_layer_start_index": 1,
    "num_dense_layers": 1,
    "moe_topk": 2,
    "n_group": 1,
    "num_experts_per_tok": 2,
    "num_experts_per_token": 2,
    "num_kv_shared_layers": 0,
    "topk_group": 1,
}


def get_transformers_class(architecture: str) -> Any:
    return getattr(transformers, tables.TRANSFORMERS_NAMES.get(architecture, architecture), None)


def get_config_class(architecture: str) -> Any:
    if model_class := get_transformers_class(architecture):
        return model_class.config_class
    if model_type := tables.CONFIG_TYPES.get(architecture):
        return (_CONFIG_REGISTRY if model_type in _CONFIG_REGISTRY else CONFIG_MAPPING)[model_type]
    if architecture not in tables.REMOTE_ARCHITECTURES:
        raise LookupError("neither transformers nor vLLM has its config class")
    model_type, _ = tables.REMOTE_ARCHITECTURES[architecture]
    config_class = type("RemoteConfig", (PreTrainedConfig,), {"model_type": model_type})
    AutoConfig.register(model_type, config_class, exist_ok=True)
    return config_class


def reduce_config(config: dict[str, Any]) -> dict[str, Any]:
    """Reduces the numbers of layers and experts, and keeps a layer of each kind."""
    reduced: dict[str, Any] = {}
    layer_counts = [config[key] for key in LAYER_COUNT_FIELDS if isinstance(config.get(key), int)]
    for key, value in config.items():
        if key in DERIVED_FIELDS:
            continue
        if isinstance(value, dict):
            reduced[key] = reduce_config(value)
        elif key in REDUCED_FIELDS:
            reduced[key] = REDUCED_FIELDS[key]
        elif key in EXPERT_COUNT_FIELDS and isinstance(value, int):
            reduced[key] = min(value, EXPERT_COUNT)
        elif key in LAYER_COUNT_FIELDS and isinstance(value, int):
            reduced[key] = min(value, LAYER_COUNT)
        elif isinstance(value, list) and len(value) in layer_counts and len(value) > LAYER_COUNT:
            kinds = [kind for index, kind in enumerate(value) if kind not in value[:index]]
            reduced[key] = (kinds[:1] * LAYER_COUNT + kinds[:LAYER_COUNT])[-LAYER_COUNT:]
        else:
            reduced[key] = value
    return reduced


def override_text_config(config: dict[str, Any], fields: dict[str, Any]) -> dict[str, Any]:
    if isinstance(config.get("text_config"), dict):
        return config | {"text_config": config["text_config"] | fields}
    return config | fields


def add_field(config: dict[str, Any], name: str, value: Any) -> dict[str, Any]:
    """Adds a field to config and to each nested config that lacks it."""
    return {name: value} | {
        key: add_field(item, name, value)
        if key.endswith("_config") and isinstance(item, dict)
        else item
        for key, item in config.items()
    }


def call_with_missing_fields(
    function: Callable[[dict[str, Any]], Any], config: dict[str, Any]
) -> tuple[Any, dict[str, Any]]:
    """Retries function with each field that vLLM misses. Returns its result and those fields."""
    removed = tables.REMOVED_FIELDS.get(config.get("model_type", ""), [])
    config = {key: value for key, value in config.items() if key not in removed}
    added_fields: dict[str, Any] = {}
    while True:
        try:
            return function(config), added_fields
        except AttributeError as error:
            match = re.search(r"Config' object has no attribute '(\w+)'", str(error))
            if not match or match[1] not in tables.MISSING_FIELDS or match[1] in added_fields:
                raise
            added_fields[match[1]] = tables.MISSING_FIELDS[match[1]]
            config = add_field(config, match[1], added_fields[match[1]])


def merge_fields(config: dict[str, Any], fields: dict[str, Any]) -> dict[str, Any]:
    """Merges recursively. The value tables.ABSENT removes a field."""
    merged = dict(config)
    for key, value in fields.items():
        if value is tables.ABSENT:
            merged.pop(key, None)
        elif isinstance(value, dict) and isinstance(config.get(key), dict):
            merged[key] = merge_fields(config[key], value)
        else:
            merged[key] = value
    return merged


def create_variants(architecture: str, config_class: Any) -> dict[str, dict[str, Any]]:
    """Returns the contents of config.json by variant name."""
    config: dict[str, Any]
    if architecture in tables.REMOTE_ARCHITECTURES:
        model_type, fields = tables.REMOTE_ARCHITECTURES[architecture]
        config = tables.REMOTE_FIELDS | fields | {"model_type": model_type}
    else:
        default = config_class()
        for name, sub_config_class in config_class.sub_configs.items():
            if getattr(default, name, None) is None and sub_config_class is not AutoConfig:
                setattr(default, name, sub_config_class())  # An optional tower.
        config = reduce_config(json.loads(default.to_json_string(use_diff=False)))
    config["architectures"] = [architecture]
    text_type = (config.get("text_config") or config)["model_type"]
    config = override_text_config(config, tables.TEXT_OVERRIDES.get(text_type, {}))
    config = merge_fields(config, tables.NESTED_OVERRIDES.get(config["model_type"], {}))
    variants = {"default": config}
    text_config = config.get("text_config") or config
    if "q_lora_rank" in text_config and "index_n_heads" not in text_config:
        rank = None if text_config["q_lora_rank"] else 128
        variants["q_lora_rank"] = override_text_config(config, {"q_lora_rank": rank})
    return variants
