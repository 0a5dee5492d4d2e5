"""Builds every class and config variant of a model type, and collects the observations."""

import contextlib
from typing import Any

from .configs import create_config, create_variants, walk_configs
from .forking import describe_error
from .model_classes import build_meta_model, find_class_name, get_class_names, sort_class_names
from .name_patterns import get_pattern
from .observations import observe_model
from .stored_names import NameResolver, list_stored_tensors


def build_models(model_type: str, errors: dict[str, str]) -> list[tuple[str, Any]]:
    """Returns (variant, model) pairs. Classes that no config builds are added to errors."""
    models = []
    usable_sizes = {}
    for class_name in sort_class_names(model_type):
        for size in ("shallow", "full", "default", "tiny"):
            try:
                models.append(("", build_meta_model(class_name, create_config(model_type, size))))
            except Exception as error:
                errors.setdefault(class_name, describe_error(error))
            else:
                usable_sizes[class_name] = size
                errors.pop(class_name, None)
                break
    if not models:
        return []

    main_class, size = next(iter(usable_sizes.items()))
    variants = list(create_variants(model_type, size))
    if size == "shallow":
        # Some layer kinds first occur at a higher index than the shallow config has.
        with contextlib.suppress(Exception):
            variants.append(create_config(model_type, "full"))
    known = set(list_structure(models[0][1]))
    for config in variants:
        for class_name in usable_sizes:
            try:
                model = build_meta_model(class_name, config)
            except Exception:
                continue
            if class_name == main_class:
                if known.issuperset(structure := list_structure(model)):
                    break
                known.update(structure)
            models.append(("variant", model))
    return models


def list_structure(model: Any) -> list[tuple[str, bool]]:
    tied = model.get_expanded_tied_weights_keys(all_submodels=True)
    parameters = model.named_parameters(remove_duplicate=False)
    return [(get_pattern(name), name in tied) for name, tensor in parameters if tensor.ndim > 1]


def survey_model_type(model_type: str) -> dict[str, Any]:
    errors: dict[str, str] = {}
    models = build_models(model_type, errors)
    stored: dict[tuple[str, str, str], dict[str, Any]] = {}
    builds = []
    for variant, model in models:
        class_name = type(model).__name__
        builds.append(
            {
                "class": class_name,
                "is_variant": bool(variant),
                "tasks": get_class_names()[model_type].get(class_name, []),
                "base_model_prefix": model.base_model_prefix,
                "can_generate": model.can_generate(),
                "tensors": observe_model(model, check_init=True),
            }
        )
        try:
            tensors = list_stored_tensors(model)
        except Exception as error:
            errors[f"{class_name}.save_pretrained"] = describe_error(error)
            continue
        for tensor in tensors:
            stored.setdefault((tensor["name"], tensor["form"], class_name), tensor)

    names = sorted({name for name, _, _ in stored})
    for build, (_, model) in zip(builds, models, strict=True):
        resolver = NameResolver(model)
        resolved = {name: resolver.resolve_name(name) for name in names}
        build["resolved"] = {name: value for name, value in resolved.items() if value[0]}
    configs = [item for _, model in models for item in walk_configs(model.config) if item[0]]
    return {
        "builds": builds,
        "errors": errors,
        "is_causal_lm": find_class_name(model_type, "causal_lm") is not None,
        "stored": [tensor | {"class": key[2]} for key, tensor in stored.items()],
        "sub_configs": {path: config.model_type for path, config in reversed(configs)},
    }
