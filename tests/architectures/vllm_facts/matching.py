"""Finds the config entries that vLLM's own matching functions resolve to a layer."""

import re
from collections.abc import Iterator
from typing import Any

from vllm.model_executor.layers.fused_moe import RoutedExperts
from vllm.model_executor.layers.quantization.compressed_tensors.utils import (
    find_matched_target,
    should_ignore_layer,
)
from vllm.model_executor.layers.quantization.utils.quant_utils import is_layer_skipped

from recording import Request

LISTS = ("ignored_layers", "ignore", "targets")


def map_entries(request: Request, list_name: str, entries: list[str]) -> list[str]:
    for mapper in request.mappers:
        entries = [
            # compressed-tensors takes an entry without a dot for a class name.
            entry if list_name != "ignored_layers" and "." not in entry else mapper.map_name(entry)
            for entry in entries
        ]
    return entries


def get_lookup_names(layer: Any, request: Request, list_name: str) -> list[str]:
    if not isinstance(layer, RoutedExperts) or list_name == "ignored_layers":
        return [request.prefix]
    projections = (layer.ckpt_gate_proj_name, layer.ckpt_up_proj_name, layer.ckpt_down_proj_name)
    return [f"{request.prefix}.0.{projection}" for projection in projections]


def is_matched(layer: Any, request: Request, list_name: str, name: str, entries: list[str]) -> bool:
    entries, packed = map_entries(request, list_name, entries), request.packed_modules
    try:
        if list_name == "ignored_layers":
            return bool(is_layer_skipped(name, entries, packed))
        if list_name == "ignore":
            return bool(should_ignore_layer(name, entries, packed))
        return find_matched_target(name, layer, entries, packed) is not None
    except ValueError:  # Only some parts of a fused layer match.
        return False


def iterate_candidates(name: str, stored_name: str) -> Iterator[str]:
    """Yields name, then every prefix of stored_name joined to every suffix of name."""
    yield name
    parts, stored_parts = name.split("."), stored_name.split(".")
    for start in range(len(parts)):
        for end in range(len(stored_parts)):
            yield ".".join(stored_parts[:end] + parts[start:])


def find_entries(
    layer: Any, request: Request, list_name: str, stored_names: list[str]
) -> list[str] | None:
    """Returns stored_names if they match layer, else other entries that do, else None."""
    names = get_lookup_names(layer, request, list_name)
    if stored_names and all(
        is_matched(layer, request, list_name, name, stored_names) for name in names
    ):
        return stored_names
    entries = []
    for name in names:
        for candidate in iterate_candidates(name, stored_names[0] if stored_names else ""):
            if map_entries(request, list_name, [candidate]) == [name]:
                entries.append(candidate)
                break
        else:
            if list_name == "ignored_layers":
                return None
            entries.append(f"re:{re.escape(name)}$")
    return entries
