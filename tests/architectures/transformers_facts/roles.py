"""Derives the role of a weight matrix from the modules that enclose it."""

import re
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from .config_values import EXPERT_COUNT

MODALITY_CONFIG = re.compile(
    "vision|visual|image|video|audio|speech|codec|vq|perceiver|qformer|2wav|tokenizer|talker"
)
TEXT_CONFIG = re.compile(r"(^|\.)(text|llm|language|language_model)_config$")

# These match class names.
HEAD_CLASS = re.compile(r"Heads?$|Pooler$|Pooling$|SequenceSummary$|Classifier$")
ROUTER_CLASS = re.compile(r"Router$|Gating$|MoE\w*Gate$")
ATTENTION_CLASS = re.compile(
    r"(Attention|Attn|MLA)(?!\w*(Layer|Block)$)|DeltaNet$|Indexer$|AttentionLayer$"
)
MIXER_CLASS = re.compile(
    r"Mamba2?(Mixer|Layer)$|H1Mixer$|BambaMixer$|Recurrent\w*Block$|ShortConv$|LSTMLayer$"
)
MLP_CLASS = re.compile(r"(?i:mlp|ffn|feed_?forward)|Intermediate$|Dense(Gated)?ActDense$|GLU$")
OUTPUT_CLASS = re.compile(r"Output$")


@dataclass
class Context:
    has_towers: bool
    config_paths: set[str]
    mlp_owners: set[str]  # Classes that have an MLP as a child module.


def is_language_model(survey: dict[str, Any]) -> bool:
    """Dual encoders such as CLIP are not: both encoders are the model itself."""
    return any(
        build["can_generate"]
        or {"retrieval", "masked_lm"} & {*build["tasks"]}
        or any(
            ancestor["name"] == "language_model"
            for tensor in build["tensors"].values()
            for ancestor in tensor["ancestors"]
        )
        for build in survey["builds"]
    )


def is_in_tower(tensor: dict[str, Any], config_paths: set[str]) -> bool:
    path = tensor["config_path"]
    if MODALITY_CONFIG.search(path):
        return True
    text_paths = [other for other in config_paths if TEXT_CONFIG.search(other)]
    if any(f"{path}.".startswith(f"{text_path}.") for text_path in text_paths):
        return False
    parents = [text_path.rpartition(".")[0] for text_path in text_paths]
    return any(not parent or f"{path}.".startswith(f"{parent}.") for parent in parents)


def has_inverse_sibling(tensor: dict[str, Any]) -> bool:
    """Reports whether a sibling maps this layer's output size back to its input size."""
    rows, columns = tensor["shape"]
    inverses = [[columns, rows], [columns, rows // 2], [2 * columns, rows]]
    return any(shape in tensor["sibling_shapes"] for shape in inverses)


def get_layer_role(
    tensor: dict[str, Any], ancestors: list[dict[str, Any]], context: Context
) -> str:
    """ancestors runs from the repeated layer to the module that owns the tensor."""
    classes = [ancestor["class"] for ancestor in ancestors]
    is_beside_experts = len(ancestors) > 1 and ancestors[-2]["has_experts"]
    if any(ROUTER_CLASS.search(name) for name in classes):
        return "router"
    if "router" in ancestors[-1]["name"]:  # A plain nn.Linear has no class to identify it.
        return "router"
    if any(ancestor["is_experts"] for ancestor in ancestors):
        return "other" if tensor["kind"] == "parameter" else "routed-expert"
    if tensor["kind"] == "expert-stack":
        return "shared-expert"
    if is_beside_experts and min(tensor["shape"]) in (1, EXPERT_COUNT):
        return "router"
    if tensor["kind"] in ("parameter", "convolution"):
        return "other"
    for depth in reversed(range(len(ancestors) - 1)):
        if MIXER_CLASS.search(classes[depth]):
            return "mixer"
        if MLP_CLASS.search(classes[depth]):
            is_shared = depth > 0 and ancestors[depth - 1]["has_experts"]
            return "shared-expert" if is_shared else "mlp"
        if ATTENTION_CLASS.search(classes[depth]):
            return "attention"
    parent = ancestors[-2]
    if OUTPUT_CLASS.search(parent["class"]) or is_beside_experts:
        return "mlp"
    is_pair = has_inverse_sibling(tensor) and len(ancestors) == 2
    return "mlp" if is_pair and parent["class"] not in context.mlp_owners else "other"


def get_role(tensor: dict[str, Any], context: Context) -> str:
    ancestors = tensor["ancestors"]
    if tensor["is_output_embeddings"] and tensor["kind"] != "embedding":
        return "head"
    start = next((index for index, item in enumerate(ancestors) if item["is_layer"]), None)
    is_outside = not tensor["in_base_model"]
    is_top_level = is_outside and len(ancestors) == 2 and tensor["kind"] == "linear"
    if context.has_towers and is_in_tower(tensor, context.config_paths) and not is_top_level:
        return "tower"
    if tensor["kind"] == "embedding":
        return "embedding"
    if is_outside or any(HEAD_CLASS.search(item["class"]) for item in ancestors[1:]):
        return "head"
    return "other" if start is None else get_layer_role(tensor, ancestors[start:], context)


def assign_roles(survey: dict[str, Any]) -> None:
    has_towers = is_language_model(survey)
    for build in survey["builds"]:
        tensors = build["tensors"].values()
        mlp_owners = {
            parent["class"]
            for tensor in tensors
            for parent, child in pairwise(tensor["ancestors"])
            if MLP_CLASS.search(child["class"])
        }
        context = Context(has_towers, {tensor["config_path"] for tensor in tensors}, mlp_owners)
        for tensor in tensors:
            tensor["role"] = get_role(tensor, context)
