"""Merges the facts of both loaders into one record per stored module."""

import re
from dataclasses import dataclass, field
from typing import Any

Facts = dict[str, Any]
LINEAR_KINDS = ("linear", "linear-subclass")
PROJECTION_ROLES = ("attention", "mixer", "mlp", "shared-expert", "routed-expert")
# Routed experts that are plain linear layers need no special treatment.
ROLE_NAMES = {"mixer": "attention", "routed-expert": "mlp"}


@dataclass
class Record:
    # "auto" leaves the role to qfs's name rules.
    role: str = "auto"
    traits: set[str] = field(default_factory=set)
    transformers_names: set[str] = field(default_factory=set)
    vllm_names: set[str] = field(default_factory=set)
    attributes: dict[str, str] = field(default_factory=dict)

    def merge(self, other: "Record") -> None:
        self.role = other.role if self.role == "auto" else self.role
        self.traits |= other.traits
        self.transformers_names |= other.transformers_names
        self.vllm_names |= other.vllm_names
        self.attributes = other.attributes | self.attributes


def get_experts_name(pattern: str) -> str:
    """Returns the name of the routed experts that an expert's or a stack's pattern belongs to."""
    components = pattern.split(".")
    if "experts" in components:
        return ".".join(components[: components.index("experts") + 1])
    return ".".join([*components[:-1], "experts"])


def add_transformers_facts(records: dict[str, Record], pattern: str, fact: Facts) -> None:
    operations, loaded = fact.get("operations", []), set(fact.get("loaded", ()))
    if fact["kind"] == "expert-stack":
        record = records.setdefault(get_experts_name(pattern), Record("experts"))
        record.transformers_names |= set(map(get_experts_name, loaded))
        record.traits.add("transformers-stacks")
        if "MergeModulelist" in operations:
            record.traits.add("merged")
        if "CollectWeights" in operations and fact["stack"]["layout"] == "stacked":
            record.traits.add("collected")
        if fact.get("aliases"):
            record.traits.add("shared")
        return
    if fact.get("no_weight_suffix") or len(fact["shape"]) != 2:
        return
    role: str = fact["role"]
    record = records.setdefault(pattern, Record(ROLE_NAMES.get(role, role)))
    if fact["kind"] not in LINEAR_KINDS:
        record.traits.add("conv1d" if fact["kind"] == "conv1d" else "transformers-unquantized")
        return
    record.transformers_names |= loaded
    if role != "head":
        # An alias that equals a loaded name is one tensor shared by all layers.
        aliases = fact.get("aliases", ())
        record.transformers_names |= {
            alias.replace("#", "*", 1) if alias in loaded else alias for alias in aliases
        }
    is_subclass = fact["kind"] == "linear-subclass" and "GroupedLinear" not in fact["owner_class"]
    traits = {
        "subclass": is_subclass,
        "float32": fact.get("keep_in_fp32") or fact.get("keep_in_fp32_strict"),
        "shared": fact.get("aliases") and role != "head",
        "reshaped": operations,
        "collected": "CollectWeights" in operations,
        "reads-weight": fact.get("init_reads_weight") and role in PROJECTION_ROLES,
    }
    record.traits |= {trait for trait, applies in traits.items() if applies}


def get_index_placeholder(fact: Facts) -> str:
    """Returns "#" if vLLM uses the stored layer index, "$" if it adds the layer count, else "*"."""
    if "index_example" not in fact:
        return "#"
    stored, requested = (re.findall(r"(?<![^.])\d+(?![^.])", n) for n in fact["index_example"][:2])
    offsets = [int(b) - int(a) for a, b in zip(stored, requested, strict=False)]
    return "$" if len(stored) == len(requested) and offsets == [fact.get("layer_count")] else "*"


def list_vllm_entries(fact: Facts) -> set[str]:
    entries = {name for names in fact.get("entries", {}).values() for name in names or ()}
    return {name for name in entries if not name.startswith("re:")}


def get_vllm_traits(fact: Facts) -> set[str]:
    failures = {
        scheme: result
        for scheme, result in fact.get("scheme_failures", {}).items()
        if result not in ("untested shape", "not constructed")
    }
    reads_weight = any(
        not reader.endswith(("__init__", "_init_weights"))
        for reader in fact.get("weight_readers", ())
    )
    if not fact["quantizable"] or fact.get("skipped_by_model") or reads_weight or len(failures) > 2:
        return {"vllm-unquantized"}
    has_skip_entry = fact.get("entries", {}).get("ignored_layers", ()) is not None
    traits = {
        "only-block-fp8": "fp8-dynamic" in failures and "fp8-block128" not in failures,
        "reordered": fact.get("load_operations"),
        "vllm-unskippable": fact["prefix"] and not has_skip_entry,
    }
    return {trait for trait, applies in traits.items() if applies}


def add_vllm_facts(records: dict[str, Record], pattern: str, fact: Facts) -> None:
    if "lookup" in fact:
        record = records.setdefault(get_experts_name(pattern), Record("experts"))
        record.vllm_names |= set(map(get_experts_name, list_vllm_entries(fact) | {*fact["lookup"]}))
        return
    if fact.get("stacked") or (pattern not in records and "Linear" not in fact["layer_class"]):
        return
    record = records.setdefault(pattern, Record())
    if record.role in ("embedding", "experts"):
        return
    record.traits |= get_vllm_traits(fact)
    if not fact["quantizable"]:
        return
    if not fact["prefix"]:
        record.traits.add("vllm-unnamed")
        return
    names = list_vllm_entries(fact) | ({fact["prefix"]} if record.role != "tower" else set())
    placeholder = get_index_placeholder(fact)
    record.vllm_names |= {
        name.replace("#", placeholder, 1 if placeholder == "$" else -1) for name in names
    }
    record.attributes.setdefault("split", fact["split"])
    group = fact.get("group", [pattern])
    if len(group) > 1:
        record.attributes["fuse"] = fact["layer"].rpartition(".")[2]
        if fact["position"] == len(group) - 1:
            record.traits.add("last")
        if len({member.rpartition(".")[0] for member in group}) > 1:
            record.traits.add("no-global-scale")
    elif fact.get("partition_count") == 2 and fact["split"] == "rows":
        record.traits.add("two-parts")
