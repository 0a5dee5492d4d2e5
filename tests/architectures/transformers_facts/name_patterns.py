"""Name patterns, which are equal for all layers and experts."""

import re


def get_pattern(name: str) -> str:
    """Replaces each numeric component of name by #, and expert_N by expert_#."""
    return re.sub(r"(?<![^.])(expert_)?\d+(?![^.])", r"\1#", name)


def get_module_name(tensor_name: str) -> str:
    return tensor_name.removesuffix(".weight")
