"""Collects the facts of one config, by stored module pattern."""

import re
from collections import Counter, defaultdict
from typing import Any

import torch
from vllm.model_executor.layers import linear
from vllm.model_executor.layers.fused_moe import RoutedExperts
from vllm.model_executor.layers.vocab_parallel_embedding import ParallelLMHead

from attributes import find_weight_readers
from isolation import describe_error
from layouts import check_layout, create_expert_layouts, is_scale_rejected
from matching import LISTS, find_entries, get_lookup_names
from recording import Recording, record_construction
from schemes import SCHEMES, create_meta_tensor
from stored_names import Shapes, to_pattern
from tracing import Trace, Write, trace_load

Facts = dict[str, Any]
QUANTIZABLE = linear.LinearBase | RoutedExperts | ParallelLMHead


def to_module(tensor_name: str) -> str:
    return tensor_name.removesuffix(".weight")


def list_indices(name: str) -> list[str]:
    return [part for part in name.split(".") if part.isdigit()]


def trace_matrices(recording: Recording, shapes: Shapes) -> tuple[Trace, dict[str, str]]:
    """Traces shapes, and resumes after each tensor that raises. Returns the errors by pattern."""
    total, errors = Trace(), {}
    pending = {name: create_meta_tensor(*shape) for name, shape in shapes.items()}
    while pending:
        trace, last_name = trace_load(recording, pending)
        total.writes += trace.writes
        total.operations |= trace.operations
        written = {write.tensor_name for write in trace.writes}
        pending = {name: tensor for name, tensor in pending.items() if name not in written}
        if trace.error is None or not pending:
            break
        # A loader that buffers its input has consumed every tensor before it raises.
        failed_name = last_name if last_name in pending else min(pending)
        pattern = to_pattern(failed_name)
        single, _ = trace_load(recording, {failed_name: pending.pop(failed_name)})
        total.writes += single.writes
        if not single.writes:
            pending = {
                name: value for name, value in pending.items() if to_pattern(name) != pattern
            }
            if single.error:
                errors[pattern] = single.error
    return total, errors


def get_split(layer: Any, write: Write, part_count: int) -> str:
    if isinstance(layer, RoutedExperts):
        return "columns" if ".w2_" in write.parameter_name else "rows"
    if getattr(layer, "disable_tp", False):
        return "replicated"
    if isinstance(layer, linear.QKVParallelLinear):
        return "qkv" if part_count == 1 else "kv_heads" if write.offset else "rows"
    if isinstance(layer, linear.ColumnParallelLinear | ParallelLMHead):
        return "rows"
    return "columns" if isinstance(layer, linear.RowParallelLinear) else "replicated"


def describe_lookup(recording: Recording, layer: Any, modules: list[str]) -> Facts:
    """Returns how the layer is found in a config that is written with the names in modules."""
    request = recording.requests.get(layer)
    facts: Facts = {"layer_class": type(layer).__name__, "quantizable": False}
    if request is None or not isinstance(layer, QUANTIZABLE):
        return facts
    facts |= {"quantizable": True, "prefix": to_pattern(request.prefix)}
    if isinstance(layer, RoutedExperts):
        facts["lookup"] = [to_pattern(name) for name in get_lookup_names(layer, request, "ignore")]
    prefixes = Counter(
        other.prefix for key, other in recording.requests.items() if isinstance(key, QUANTIZABLE)
    )
    if prefixes[request.prefix] > 1:
        facts["prefix_is_shared"] = True
    if request.prefix in request.skip_list:
        facts["skipped_by_model"] = True
    for list_name in LISTS:
        entries = find_entries(layer, request, list_name, modules)
        if entries != modules:
            facts.setdefault("entries", {})[list_name] = entries and list(map(to_pattern, entries))
    indices = list_indices(request.prefix)
    if modules and indices != list_indices(modules[0])[: len(indices)]:
        facts["index_example"] = [modules[0], request.prefix]
        facts["index_examples"] = [facts["index_example"]]
        facts["layer_count"] = recording.config.model_config.get_total_num_hidden_layers()
    return facts


class FactCollector:
    def __init__(self, config_json: dict[str, Any]) -> None:
        self.unquantized = record_construction(config_json, "fp8-dynamic", quantize=False)
        self.quantized: dict[str, Recording | str] = {}
        for scheme in SCHEMES:
            try:
                self.quantized[scheme] = record_construction(config_json, scheme, quantize=True)
            except Exception as error:
                self.quantized[scheme] = describe_error(error)

    def check_schemes(self, layer_name: str, shapes: Shapes) -> dict[str, str]:
        results = {}
        for scheme, recording in self.quantized.items():
            if isinstance(recording, str):
                results[scheme] = "not constructed"
                continue
            layer = dict(recording.model.named_modules()).get(layer_name)
            if (request := recording.requests.get(layer)) is None:
                results[scheme] = "no quantization config"
            elif not request.is_quantized:
                results[scheme] = "untested shape"
            else:
                results[scheme] = check_layout(recording, scheme, layer_name, shapes)
        return results

    def describe_layer(self, layer_name: str, shapes: Shapes) -> Facts:
        """Returns the facts that are equal for all layers with one name pattern."""
        model = self.unquantized.model
        layer, facts = model.get_submodule(layer_name), dict[str, Any]()
        if isinstance(layer, RoutedExperts) and layer in self.unquantized.requests:
            facts["expert_layouts"] = {
                name: self.check_schemes(layer_name, layout)
                for name, layout in create_expert_layouts(layer, shapes).items()
            }
        elif isinstance(layer, linear.LinearBase):
            results = self.check_schemes(layer_name, shapes)
            if layer not in self.unquantized.requests:
                results = {k: v for k, v in results.items() if not re.match("not? ", v)}
                facts["quantizable_only_as"] = results
            else:
                facts["scheme_failures"] = {k: v for k, v in results.items() if v != "ok"}
                facts["weight_readers"] = find_weight_readers(model, layer_name)
            if len(getattr(layer, "output_sizes", [])) > 1:
                facts["partition_count"] = len(layer.output_sizes)
        if isinstance(layer, linear.LinearBase | RoutedExperts | torch.nn.Linear):
            facts["silent_if_unquantized"] = [
                scheme
                for scheme in SCHEMES
                if not is_scale_rejected(self.unquantized, scheme, shapes)
            ]
        return {key: value for key, value in facts.items() if value}

    def collect(self, shapes: Shapes) -> Facts:
        """Returns {"modules": ..., "unstored_layers": ...}, each a list of facts by pattern."""
        recording = self.unquantized
        trace, errors = trace_matrices(recording, shapes)
        writes: dict[str, dict[str, Write]] = defaultdict(dict)
        for write in sorted(trace.writes, key=lambda write: (write.parameter_name, write.offset)):
            writes[write.parameter_name.rpartition(".")[0]].setdefault(write.tensor_name, write)

        modules: dict[str, list[Facts]] = defaultdict(list)
        common_facts: dict[tuple[str, ...], Facts] = {}
        for layer_name, parts in writes.items():
            layer = recording.model.get_submodule(layer_name)
            names = [to_module(name) for name in parts]
            group = list(dict.fromkeys(map(to_pattern, names)))
            key = (to_pattern(layer_name), *group)
            if key not in common_facts:
                common_facts[key] = self.describe_layer(layer_name, {n: shapes[n] for n in parts})
            common = describe_lookup(recording, layer, names) | common_facts[key]
            for name, write in parts.items():
                pattern = to_pattern(to_module(name))
                facts = common | {"layer": key[0], "split": get_split(layer, write, len(parts))}
                if len(group) > 1:
                    facts |= {"group": group, "position": group.index(pattern)}
                if name in trace.operations:
                    facts["load_operations"] = sorted(trace.operations[name])
                if len(shapes[name]) == 3:
                    facts["stacked"] = True
                modules[pattern].append(facts)
        for name in shapes:
            error = errors.get(to_pattern(name))
            unloaded: Facts = {"layer": None} | ({"load_error": error} if error else {})
            modules.setdefault(to_pattern(to_module(name)), [unloaded])

        unstored: dict[str, list[Facts]] = defaultdict(list)
        for layer_name, layer in recording.model.named_modules():
            is_quantizable = isinstance(layer, QUANTIZABLE) and layer in recording.requests
            if is_quantizable and layer_name not in writes:
                unstored[to_pattern(layer_name)].append(describe_lookup(recording, layer, []))
        return {"modules": modules, "unstored_layers": unstored}
