"""Translates between checkpoint tensor names and the names in a loaded model."""

from typing import Any

import torch
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import (
    WeightConverter,
    WeightRenaming,
    rename_source_key,
    revert_weight_conversion,
)

from .name_patterns import get_pattern
from .observations import find_tied_names


def list_stored_tensors(model: Any) -> list[dict[str, Any]]:
    """Returns one tensor per pattern, in the saved format and in the loaded format."""
    tensors = model.state_dict(keep_vars=True)
    tied = find_tied_names(model, tensors)
    matrices = {
        name: tensor.detach()
        for name, tensor in tensors.items()
        if name not in tied and torch.is_tensor(tensor) and tensor.ndim >= 2
    }
    result: list[dict[str, Any]] = []
    for form, stored in [
        ("saved", revert_weight_conversion(model, matrices)),
        ("loaded", matrices),
    ]:
        examples = {
            get_pattern(name): {"name": name, "form": form, "shape": list(tensor.shape)}
            for name, tensor in stored.items()
            if tensor.ndim in (2, 3)
        }
        result += examples.values()
    return result


class NameResolver:
    """Applies the renaming of from_pretrained for one model."""

    def __init__(self, model: Any) -> None:
        self.transforms = get_model_conversion_mapping(model)
        self.renamings = [item for item in self.transforms if isinstance(item, WeightRenaming)]
        self.converters = [item for item in self.transforms if isinstance(item, WeightConverter)]
        self.tensors = model.state_dict(keep_vars=True)
        self.prefix = model.base_model_prefix

    def resolve_name(self, stored_name: str) -> tuple[list[str], list[str]]:
        """Returns the loaded tensor patterns of stored_name and the conversion operations."""
        name, source = rename_source_key(
            stored_name, self.renamings, self.converters, self.prefix, self.tensors
        )
        if name not in self.tensors and stored_name in self.tensors:
            name, source = stored_name, None
        if name not in self.tensors:
            return [], []
        if source is None:
            return [get_pattern(name)], []
        converter = next(item for item in self.converters if source in item.source_patterns)
        targets = converter.target_patterns
        names = [name.replace(targets[0], target) for target in targets]
        operations = [type(operation).__name__ for operation in converter.operations]
        # A quantizer prepends its decoding only to a converter whose sources are all weights.
        if all(pattern.endswith(".weight") for pattern in converter._original_source_patterns):
            operations.append("CollectWeights")
        return [get_pattern(name) for name in names if name in self.tensors], operations
