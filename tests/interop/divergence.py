"""Measures KL(original || checkpoint) in a float32 model whose weights NumPy decodes."""

import hashlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from numpy_decoder import Checkpoint
from pretrained import compute_kl_divergence
from transformers_loader import get_model_class


def build_model(source: Path, checkpoint: Checkpoint) -> tuple[Any, torch.Tensor]:
    """Returns a model that outputs the input of its head, and the head's weight.

    Each weight is decoded just before its module runs and released afterwards, so a float32
    copy of the whole model never exists.
    """
    model = get_model_class(source).from_pretrained(source).eval()
    stored_names = set(checkpoint.list_tensor_names())
    # A tied parameter has several names, and a checkpoint may store only one.
    names = {
        parameter: name
        for name, parameter in model.named_parameters(remove_duplicate=False)
        if name in stored_names
    }

    def decode_parameter(parameter: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy(checkpoint.decode_tensor(names[parameter])).float()

    def assign_parameters(is_running: bool, module: torch.nn.Module, *_: Any) -> None:
        for parameter in module.parameters(recurse=False):
            parameter.data = decode_parameter(parameter) if is_running else torch.empty(0)

    head_weight = decode_parameter(model.get_output_embeddings().weight)
    model.set_output_embeddings(torch.nn.Identity())
    for module in model.modules():
        assign_parameters(False, module)
        module.register_forward_pre_hook(partial(assign_parameters, True))
        module.register_forward_hook(partial(assign_parameters, False))
    return model, head_weight


class DivergenceEvaluator:
    """Compares checkpoints with source on token_ids, which has one passage per row.

    Final hidden states are cached by a digest of the tensors, so a changed view is recomputed.
    """

    def __init__(self, source: Path, token_ids: torch.Tensor, cache_directory: Path) -> None:
        self.source = source
        self.token_ids = token_ids
        self.cache_directory = cache_directory
        self.original = Checkpoint(source)

    def get_cache_path(self, checkpoint: Checkpoint, suffix: str) -> Path:
        digest = hashlib.sha256(self.token_ids.numpy().tobytes())
        for name, tensor in sorted(checkpoint.tensors.items()):
            digest.update(name.encode())
            digest.update(tensor.reshape(-1).view(np.uint8).data)
        return self.cache_directory / (digest.hexdigest()[:24] + suffix)

    def compute_log_probs(self, checkpoint: Checkpoint) -> Iterator[torch.Tensor]:
        """Yields the next-token log-probabilities of each passage."""
        model, head_weight = build_model(self.source, checkpoint)
        cache_path = self.get_cache_path(checkpoint, ".states.pt")
        if cache_path.exists():
            hidden_states = torch.load(cache_path)
        else:
            inputs = {"input_ids": self.token_ids}
            if model.config.is_encoder_decoder:
                labels = self.token_ids.roll(1, dims=0)  # Each passage is a target once.
                inputs["decoder_input_ids"] = model.prepare_decoder_input_ids_from_labels(labels)
            hidden_states = model(**inputs, use_cache=False).logits
            torch.save(hidden_states, cache_path)
        for passage_states in hidden_states:
            yield (passage_states @ head_weight.T).log_softmax(-1)

    @torch.no_grad()
    def measure_divergences(self, checkpoint: Checkpoint) -> np.ndarray:
        """Returns each passage's mean in nats per token."""
        cache_path = self.get_cache_path(checkpoint, ".npy")
        if not cache_path.exists():
            pairs = zip(
                self.compute_log_probs(self.original),
                self.compute_log_probs(checkpoint),
                strict=True,
            )
            np.save(cache_path, [compute_kl_divergence(*pair) for pair in pairs])
        return np.asarray(np.load(cache_path))


def format_mean(divergences: np.ndarray) -> str:
    """Formats the mean and its standard error over passages, whose tokens are correlated."""
    standard_error = divergences.std(ddof=1) / np.sqrt(len(divergences))
    return f"{divergences.mean():.4f} ± {standard_error:.4f}"


def format_ratio(divergences: np.ndarray, baseline: np.ndarray) -> str:
    """Formats the ratio of the means and its standard error, paired by passage."""
    ratio = divergences.mean() / baseline.mean()
    residuals = (divergences - ratio * baseline) / baseline.mean()
    return f"{ratio:.3f} ± {residuals.std(ddof=1) / np.sqrt(len(residuals)):.3f}"
