"""Lists vLLM's architectures and their model types."""

import contextlib

from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
from vllm.model_executor.models import registry

from config_tables import CONVERTED_ARCHITECTURES
from configs import get_config_class, get_transformers_class


def list_architectures() -> list[str]:
    names = set(registry._VLLM_MODELS) - set(registry._TRANSFORMERS_BACKEND_MODELS)
    return sorted(names | set(CONVERTED_ARCHITECTURES))


def get_model_types(architectures: list[str]) -> dict[str, str | None]:
    """The value is None for a drafter, and for an architecture without a config class."""
    model_types: dict[str, str | None] = dict.fromkeys(architectures)
    for architecture in architectures:
        if architecture not in registry._SPECULATIVE_DECODING_MODELS:
            with contextlib.suppress(LookupError):
                model_types[architecture] = get_config_class(architecture).model_type
    return model_types


def get_main_architectures() -> dict[str, str]:
    """Returns an architecture by model type, also for causal LMs of the generic backend."""

    def get_rank(name: str) -> tuple[bool, bool, bool]:
        return (
            name not in registry._MULTIMODAL_MODELS | registry._TEXT_GENERATION_MODELS
            and name not in registry._TRANSFORMERS_SUPPORTED_MODELS,
            get_transformers_class(name) is None,
            name not in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.values(),
        )

    model_types = get_model_types(list_architectures())
    main_architectures: dict[str, str] = {}
    for architecture in sorted(filter(model_types.get, model_types), key=get_rank):
        main_architectures.setdefault(str(model_types[architecture]), architecture)
    return dict(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES) | main_architectures
