"""Finds model code that reads a linear layer's `weight` instead of calling the layer."""

import functools
import inspect
import re
from collections import defaultdict
from pathlib import Path
from typing import Any
from unittest import mock

from torch import nn
from transformers import PreTrainedModel

NOT_INFERENCE = re.compile(r"__init__|_?(init|get|set|tie|resize|reset|prune|apply|remove)_.*")
METADATA_ATTRIBUTES = {"dtype", "device", "shape", "size"}


@functools.cache
def find_accesses_in_file(path: str) -> dict[str, dict[str, set[str]]]:
    """Maps a class name and an attribute path under self to what is read of its weight."""
    result: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    class_name = method = ""
    for line in Path(path).read_text().splitlines():
        if match := re.match(r"(?:class (\w+)|def )", line):
            class_name = match[1] or ""
        elif match := re.match(r"    def (\w+)", line):
            method = match[1]
        elif ".weight" in line and not NOT_INFERENCE.fullmatch(method):
            for owner, attribute in re.findall(r"self((?:\.\w+)+)\.weight\b\.?(\w*)", line):
                is_metadata = attribute in METADATA_ATTRIBUTES
                result[class_name][owner[1:]].add(attribute if is_metadata else "values")
    return result


def find_forward_accesses(ancestors: list[tuple[str, Any]]) -> list[str]:
    """ancestors holds each enclosing module and the path from it to the linear layer."""
    accesses: set[str] = set()
    for path, ancestor in ancestors:
        for base in type(ancestor).__mro__:
            if base.__module__.startswith("transformers.models."):
                accesses |= find_accesses_in_file(inspect.getfile(base))[base.__name__][path]
    return sorted(accesses)


def find_init_accesses(model: Any) -> set[int]:
    """Returns the id of each linear layer whose `weight` must exist when _init_weights runs."""
    accessed: set[int] = set()
    for tensor in [*model.parameters(), *model.buffers()]:
        tensor._is_hf_initialized = True

    def visit_module(module: Any, owner: Any) -> None:
        owner = module if isinstance(module, PreTrainedModel) else owner
        for child in module.children():
            visit_module(child, owner)

        def get_attribute(linear: Any, name: str) -> Any:
            if name == "weight" and linear is module:
                raise AttributeError(name)
            if name == "weight":
                accessed.add(id(linear))
            return nn.Module.__getattr__(linear, name)

        if isinstance(module, nn.Linear) or module._modules:
            nn.Linear.__getattr__ = get_attribute
            try:
                owner._init_weights(module)
            except AttributeError:
                accessed.add(id(module))
            except (RuntimeError, NotImplementedError):
                pass  # The operation has no meta kernel.

    with mock.patch.object(nn.Linear, "__getattr__", nn.Module.__getattr__):
        visit_module(model, model)
    return accessed
