"""Derives smaller configs and feature variants from the default config of a model type."""

import contextlib
import inspect
from collections.abc import Iterator
from typing import Any

from transformers import CONFIG_MAPPING, PreTrainedConfig

from . import config_values as values


def get_fields(config: Any) -> set[str]:
    return set(inspect.signature(type(config).__init__).parameters)


def get_sub_configs(config: Any) -> dict[str, Any]:
    return {key: sub for key, sub in vars(config).items() if isinstance(sub, PreTrainedConfig)}


def walk_configs(config: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    yield path, config
    for key, sub_config in get_sub_configs(config).items():
        yield from walk_configs(sub_config, f"{path}.{key}".lstrip("."))


def get_customized_values(config: Any) -> dict[str, Any]:
    """Returns the fields in which config differs from the defaults of its class."""
    defaults = vars(type(config)())
    return {
        key: value
        for key, value in vars(config).items()
        if key in get_fields(config) and value != defaults.get(key)
    }


def select_layers(config: Any) -> dict[str, Any]:
    """Returns the fields that reduce config to one layer of each kind, and at least two."""
    fields = {key: vars(config).get(key) for key in sorted(get_fields(config))}
    counts = {key: fields.get(key) for key in values.LAYER_COUNT_FIELDS}
    layer_counts = {key: count for key, count in counts.items() if type(count) is int and count > 2}
    if not layer_counts:
        return {}
    layer_count = next(iter(layer_counts.values()))
    lists = {
        key: value
        for key, value in fields.items()
        if isinstance(value, list | tuple) and len(value) == layer_count
    }
    kinds = [
        tuple(value[index] for value in lists.values() if isinstance(value[0], str))
        for index in range(layer_count)
    ]
    indices = sorted({kinds.index(kind) for kind in kinds})
    if len(indices) == 1:
        indices.append(1)
    selected = {key: [value[index] for index in indices] for key, value in lists.items()}
    return selected | dict.fromkeys(layer_counts, len(indices))


def select_values(config: Any, candidates: dict[str, Any]) -> dict[str, Any]:
    """Returns the candidates for fields of config that are in use."""
    fields = get_fields(config)
    return {
        key: value
        for key, value in candidates.items()
        if key in fields and isinstance(vars(config).get(key), int | list | tuple)
        if vars(config)[key] != 0
    }


def shrink_dimensions(config: Any, arguments: dict[str, Any], is_flat: bool) -> dict[str, Any]:
    current = vars(config) | arguments
    result = {
        key: value if isinstance(current[key], int) else [value] * len(current[key])
        for key, value in select_values(config, values.TINY_DIMENSIONS).items()
    }
    if "qk_rope_head_dim" in current:
        result.pop("head_dim", None)  # Latent attention derives it.
    for key in get_fields(config):
        value = current.get(key)
        if type(value) is int and value >= values.TINY_VOCABULARY_SIZE:
            if "vocab_size" in key:
                result[key] = values.TINY_VOCABULARY_SIZE
            elif key.endswith(("token_id", "token_index")) and (is_flat or "pad" in key):
                result[key] = 1
    # The forward pass of a vision model takes time in proportion to its number of patches.
    image_size, patch_size = current.get("image_size"), current.get("patch_size")
    has_windows = "depths" in current or "window_size" in current
    if type(image_size) is int and type(patch_size) is int and not has_windows:
        result |= select_values(config, {"image_size": min(image_size, 4 * patch_size)})
    return result | values.TINY_OVERRIDES.get(config.model_type or type(config).__name__, {})


def derive_config(config: Any, size: str, features: dict[str, Any], is_root: bool = True) -> Any:
    """size is "full" (fewer experts), "shallow" (also fewer layers) or "tiny" (also narrow)."""
    arguments = {} if is_root else get_customized_values(config)
    arguments |= {
        key: value
        for key, value in values.UNSET_FIELD_VALUES.items()
        if key in get_fields(config) and vars(config).get(key) is None
    }
    arguments |= select_values(config, values.FEW_EXPERTS)
    if size != "full" and (layers := select_layers(config)):
        periods = select_values(config, values.SHORT_PERIODS)
        arguments |= periods | layers
    if size == "tiny":
        arguments |= shrink_dimensions(config, arguments, not get_sub_configs(config))
    arguments |= values.REQUIRED_VALUES.get(config.model_type or type(config).__name__, {})
    arguments |= {key: value for key, value in features.items() if key in get_fields(config)}
    for key, sub_config in get_sub_configs(config).items():
        if key in get_fields(config):
            arguments[key] = derive_config(sub_config, size, features, is_root=False)
    try:
        return type(config)(**arguments)
    except Exception:
        # Some constructors accept their sub-configs only as dictionaries.
        for key in get_sub_configs(config).keys() & arguments.keys():
            arguments[key] = arguments[key].to_dict()
        return type(config)(**arguments)


def create_config(model_type: str, size: str, features: dict[str, Any] | None = None) -> Any:
    default = CONFIG_MAPPING[model_type]()
    return default if size == "default" else derive_config(default, size, features or {})


def create_variants(model_type: str, size: str) -> Iterator[Any]:
    """Yields a config for each entry of FEATURES that changes the config and is valid for it."""
    configs = [config for _, config in walk_configs(create_config(model_type, size))]
    for features in values.FEATURES:
        if any(
            key in get_fields(config) and vars(config).get(key) != value
            for config in configs
            for key, value in features.items()
        ):
            with contextlib.suppress(Exception):
                yield create_config(model_type, size, features)
