"""Reads facts from model classes without running them."""

import dis
import functools
import inspect
import itertools
from typing import Any


def describe_mapper(mapper: Any) -> dict[str, Any]:
    """Returns a WeightsMapper's rules as [old, new] pairs, in the order of application."""
    rules = {
        "renaming": [
            [rule.source_patterns, rule.target_patterns] for rule in mapper.orig_to_new_renaming
        ],
        "regex": [
            [old.pattern, "<function>" if callable(new) else new]
            for old, new in mapper.orig_to_new_regex.items()
        ],
        "substr": list(mapper.orig_to_new_substr.items()),
        "stacked": list(mapper.orig_to_new_stacked.items()),
        "prefix": list(mapper.orig_to_new_prefix.items()),
        "suffix": list(mapper.orig_to_new_suffix.items()),
    }
    # Adjacent deletions commute, and the generic backend takes them from a set.
    runs = itertools.groupby(rules["regex"], key=lambda rule: rule[1] is None)
    rules["regex"] = [
        rule for is_deletion, run in runs for rule in (sorted(run) if is_deletion else run)
    ]
    return {kind: pairs for kind, pairs in rules.items() if pairs}


def describe_class(model: Any) -> dict[str, Any]:
    """Takes a class or an instance. Some constructors extend the class's mappings."""
    model_class = model if isinstance(model, type) else type(model)
    mapper = getattr(model, "hf_to_vllm_mapper", None)
    packed_modules = getattr(model, "packed_modules_mapping", None)
    return {
        "class": f"{model_class.__module__}.{model_class.__name__}",
        "mapper": describe_mapper(mapper) if hasattr(mapper, "map_name") else {},
        "packed_modules_mapping": dict(packed_modules) if isinstance(packed_modules, dict) else {},
    }


@functools.cache
def find_weight_reads(module_class: type) -> list[tuple[str, str]]:
    """Returns (path, method) for each `.path.weight` expression in a class's methods."""
    reads = set()
    for base in module_class.__mro__:
        for name, member in vars(base).items():
            function = member.fget if isinstance(member, property) else member
            if not inspect.isfunction(function):
                continue
            code = getattr(inspect.unwrap(function), "__code__", function.__code__)
            if "weight" not in code.co_names:
                continue
            path: list[str] = []
            for instruction in dis.get_instructions(code):
                if instruction.opname != "LOAD_ATTR":
                    path = []
                    continue
                if path and instruction.argval == "weight":
                    reads.add((".".join(path), f"{base.__name__}.{name}"))
                path.append(instruction.argval)
    return sorted(reads)


def find_weight_readers(model: Any, layer_name: str) -> list[str]:
    """Returns the methods of a layer's ancestors that read its `weight` attribute."""
    parts = layer_name.split(".")
    ancestors = [model.get_submodule(".".join(parts[:end])) for end in range(len(parts))]
    reads = [read for ancestor in ancestors for read in find_weight_reads(ancestor.__class__)]
    return sorted({method for path, method in reads if f".{layer_name}".endswith(f".{path}")})
