"""Traces which parameter each checkpoint tensor is copied into by a model's load_weights."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from construction import activate_config
from isolation import describe_error
from recording import Recording

aten = torch.ops.aten
# These take only metadata from their argument.
ALLOCATIONS = {aten.empty_like, aten.zeros_like, aten.new_empty, aten.new_zeros}
# Operations that neither reorder the elements of a matrix nor compute on them.
PLAIN_OPERATIONS = {"alias", "cat", "clone", "detach", "select", "slice", "split", "squeeze"}
PLAIN_OPERATIONS |= {"split_with_sizes", "unbind", "unsqueeze", "view", "copy_", "_to_copy"}
PLAIN_OPERATIONS |= {"_unsafe_view", "narrow", "chunk", "to", "contiguous", "reshape"}


@dataclass(frozen=True)
class Write:
    tensor_name: str
    parameter_name: str
    offset: int
    element_count: int


@dataclass
class Trace:
    writes: list[Write] = field(default_factory=list)
    operations: dict[str, set[str]] = field(default_factory=dict)  # Keyed by tensor name.
    error: str | None = None


def get_storage_id(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


class CopyTracer(TorchDispatchMode):
    """Propagates tensor names through operations, by storage, until they reach a parameter."""

    def __init__(self, model: Any, tensors: dict[str, torch.Tensor]) -> None:
        super().__init__()
        self.trace = Trace()
        destinations = [*model.named_parameters(), *model.named_buffers()]
        self.parameters = {get_storage_id(tensor): name for name, tensor in destinations[::-1]}
        self.sources = {get_storage_id(tensor): {name} for name, tensor in tensors.items()}
        self.retained: list[Any] = [destinations]  # A freed storage's id could be reused.

    def __torch_dispatch__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs, operation = dict(kwargs or {}), function.overloadpacket
        inputs = [leaf for leaf in tree_leaves(args) if isinstance(leaf, torch.Tensor)]
        names = {name for tensor in inputs for name in self.sources.get(get_storage_id(tensor), ())}
        if operation is aten._local_scalar_dense and args[0].is_meta:
            return 1
        if operation is aten._to_copy and args[0].is_meta:
            kwargs["device"] = torch.device("meta")
        if operation is aten.copy_:
            result = args[0]
            args[1].expand(result.shape)  # Raises if the shapes do not broadcast.
            if parameter := self.parameters.get(get_storage_id(result)):
                self.trace.writes += [
                    Write(name, parameter, result.storage_offset(), result.numel())
                    for name in sorted(names)
                ]
                return result
        else:
            result = function(*args, **kwargs)
        if names and operation not in ALLOCATIONS:
            self.retained.append(result)
            for leaf in tree_leaves(result):
                if isinstance(leaf, torch.Tensor):
                    self.sources.setdefault(get_storage_id(leaf), set()).update(names)
            if operation.__name__ not in PLAIN_OPERATIONS:
                for name in names:
                    self.trace.operations.setdefault(name, set()).add(operation.__name__)
        return result


def trace_load(recording: Recording, tensors: dict[str, torch.Tensor]) -> tuple[Trace, str | None]:
    """Returns the trace, and the name of the last tensor that load_weights consumed."""
    tracer = CopyTracer(recording.model, tensors)
    last_name = None

    def iterate_tensors() -> Iterator[tuple[str, torch.Tensor]]:
        nonlocal last_name
        for name in sorted(tensors):
            last_name = name
            yield name, tensors[name]
        last_name = None

    try:
        with activate_config(recording.config), tracer:
            recording.model.load_weights(iterate_tensors())
    except Exception as error:
        tracer.trace.error = describe_error(error)
    return tracer.trace, last_name
