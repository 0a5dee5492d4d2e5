"""Lists the model types and model classes of transformers, and builds them without weights."""

import copy
import functools
import os
import warnings
from typing import Any

os.environ["HF_HUB_OFFLINE"] = "1"  # Some default configs name a backbone on the Hub.

import torch
import transformers
from transformers import initialization
from transformers.models.auto import modeling_auto

transformers.logging.set_verbosity(transformers.logging.CRITICAL)
transformers.logging.disable_progress_bar()
warnings.simplefilter("ignore")

# The first of these that a model type has is the task of its typical checkpoint.
PREFERRED_TASKS = [
    "image_text_to_text",
    "multimodal_lm",
    "speech_seq_2_seq",
    "seq_to_seq_causal_lm",
    "masked_lm",
    "causal_lm",
    "ctc",
    "image_classification",
]


@functools.cache
def get_class_names() -> dict[str, dict[str, list[str]]]:
    """Maps each model type to its auto class names, and each of those to its tasks."""
    result: dict[str, dict[str, list[str]]] = {}
    for variable, mapping in sorted(vars(modeling_auto).items()):
        if not (variable.startswith("MODEL_") and variable.endswith("MAPPING_NAMES")):
            continue
        task = variable.removesuffix("_MAPPING_NAMES").removeprefix("MODEL").removeprefix("_FOR_")
        for model_type, names in mapping.items():
            for name in [names] if isinstance(names, str) else names:
                tasks = result.setdefault(model_type, {}).setdefault(name, [])
                tasks.append(task.lower() or "base")
    return dict(sorted(result.items()))


def find_class_name(model_type: str, task: str) -> str | None:
    classes = get_class_names().get(model_type, {})
    return next((name for name, tasks in classes.items() if task in tasks), None)


def sort_class_names(model_type: str) -> list[str]:
    """Returns the class names of model_type, starting with that of its typical checkpoint."""
    classes = get_class_names()[model_type]
    preferred = [find_class_name(model_type, task) for task in PREFERRED_TASKS]
    others = sorted(classes, key=lambda name: ("base" in classes[name], name))
    return list(dict.fromkeys(name for name in preferred + others if name))


def list_part_class_names(model_type: str, config: Any) -> list[str]:
    """Returns the classes that load one part of a model from its sub-config."""
    names = [find_class_name(model_type, "causal_lm")]
    for part in vars(config).values():
        part_type = getattr(part, "model_type", "")
        names += [find_class_name(part_type, task) for task in ("causal_lm", "base")]
    return [
        name
        for name in dict.fromkeys(filter(None, names))
        if hasattr(transformers, name)
        and getattr(transformers, name).config_class is not type(config)
    ]


def build_meta_model(class_name: str, config: Any) -> Any:
    model_class = getattr(transformers, class_name)
    # A class for one part of the model, such as the text model, takes that part's config.
    candidates = [config, *vars(config).values()]
    config = next((item for item in candidates if type(item) is model_class.config_class), config)
    with torch.device("meta"), initialization.no_init_weights():
        return model_class(copy.deepcopy(config))


def preload_modules() -> None:
    """Imports what most model types need, so that forked processes inherit it."""
    for class_name in ("MixtralForCausalLM", "Qwen3VLForConditionalGeneration", "BertModel"):
        getattr(transformers, class_name)
    torch.cat([torch.empty(1, device="meta").normal_()] * 2)
