"""Reduces the cache of run_survey.py to facts.json."""

import argparse
import json
from collections import defaultdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

from .name_patterns import get_module_name, get_pattern
from .roles import assign_roles

# When classes disagree on a role, the earliest one wins.
ROLES = [
    "tower",
    "router",
    "routed-expert",
    "shared-expert",
    "attention",
    "mixer",
    "mlp",
    "embedding",
    "head",
    "other",
]
FLAGS = ["keep_in_fp32", "keep_in_fp32_strict", "init_reads_weight", "optional"]


def group_classes(classes_by_name: dict[str, set[str]]) -> dict[str, list[str]]:
    return {name: sorted(classes) for name, classes in classes_by_name.items()}


def describe_module(stored: list[dict[str, Any]], builds: list[dict[str, Any]]) -> dict[str, Any]:
    """stored holds the tensors of one pattern, from every class and format."""
    loaded: dict[str, set[str]] = defaultdict(set)
    aliases: dict[str, set[str]] = defaultdict(set)
    tensors = []
    operations: list[str] = []
    for name in sorted({tensor["name"] for tensor in stored}):
        for build in builds:
            patterns, build_operations = build["resolved"].get(name, ([], []))
            for pattern in filter(build["tensors"].__contains__, patterns):
                operations = operations or build_operations
                tensors.append(build["tensors"][pattern])
                loaded[get_module_name(pattern)].add(build["class"])
                for alias, tensor in build["tensors"].items():
                    if pattern in tensor["tied_to"]:
                        aliases[get_module_name(alias)].add(build["class"])
    record = {
        "form": "saved" if any(tensor["form"] == "saved" for tensor in stored) else "loaded",
        "stored_by": sorted({tensor["class"] for tensor in stored}),
        "shape": stored[0]["shape"],
        "no_weight_suffix": not stored[0]["name"].endswith(".weight"),
    }
    if not tensors:
        return record | {"kind": "parameter", "role": "other"}
    tensor = min(tensors, key=lambda item: ROLES.index(item["role"]))
    record |= {
        "kind": tensor["kind"],
        "role": tensor["role"],
        "owner_class": tensor["ancestors"][-1]["class"],
        "loaded": group_classes(loaded),
        "aliases": group_classes(aliases),
        "operations": operations,
        "forward_reads_weight": sorted(
            {access for item in tensors for access in item["forward_reads_weight"]}
        ),
    } | {flag: any(item[flag] for item in tensors) for flag in FLAGS}
    if tensor["kind"] == "expert-stack":
        is_split = any(part in ("#", "expert_#") for part in split_tail(stored[0]["name"]))
        layout = "stacked" if len(record["shape"]) == 3 else "split" if is_split else "flattened"
        record["stack"] = {"layout": layout, "loaded_shape": tensor["shape"]}
        record["stack"] |= tensor["expert_flags"]
    return {key: value for key, value in record.items() if value}


def split_tail(tensor_name: str) -> list[str]:
    """Returns the last two components of the module pattern of tensor_name."""
    return get_module_name(get_pattern(tensor_name)).split(".")[-2:]


def list_unstored_linears(builds: list[dict[str, Any]]) -> dict[str, Any]:
    """Returns the linear layers that are tied, optional, or absent from some other class."""
    result: dict[str, Any] = {}
    for build in builds:
        for pattern, tensor in build["tensors"].items():
            reasons = {
                "tied": tensor["tied_to"],
                "optional": tensor["optional"],
                "head": tensor["role"] == "head",
            }
            if tensor["kind"].startswith("linear") and any(reasons.values()):
                record = result.setdefault(get_module_name(pattern), defaultdict(set))
                record["classes"].add(build["class"])
                record["reasons"] |= {reason for reason, applies in reasons.items() if applies}
                record["tied_to"] |= set(map(get_module_name, tensor["tied_to"]))
    return {name: group_classes(record) for name, record in result.items()}


def describe_model_type(survey: dict[str, Any]) -> dict[str, Any]:
    builds = survey["builds"]
    if not builds:
        return {"errors": survey["errors"]}
    assign_roles(survey)
    stored = defaultdict(list)
    for tensor in survey["stored"]:
        stored[get_module_name(get_pattern(tensor["name"]))].append(tensor)
    return {
        "classes": {
            build["class"]: {key: build[key] for key in ("tasks", "base_model_prefix")}
            for build in builds
        },
        "main_class": builds[0]["class"],
        "sub_configs": survey["sub_configs"],
        "modules": {name: describe_module(items, builds) for name, items in stored.items()},
        "unstored_linears": list_unstored_linears(builds),
        "errors": survey["errors"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cache_directory", type=Path)
    parser.add_argument("output_path", type=Path)
    arguments = parser.parse_args()
    model_types = {
        path.stem: describe_model_type(json.loads(path.read_text()))
        for path in arguments.cache_directory.glob("*.json")
    }
    facts = {"transformers": version("transformers"), "model_types": model_types}
    arguments.output_path.write_text(json.dumps(facts, sort_keys=True) + "\n")


if __name__ == "__main__":
    main()
