"""Pretrained test models and the metrics that compare their predictions."""

from pathlib import Path
from typing import Any

import torch
from huggingface_hub import snapshot_download
from transformers import AutoTokenizer

FULL_BLOCK_MODEL = "google/flan-t5-base"  # F32; dimensions 768 and 2048
PARTIAL_BLOCK_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"  # BF16; dimensions 192, 576, 1536
REPOSITORIES = [FULL_BLOCK_MODEL, PARTIAL_BLOCK_MODEL]

# Maps each model to a prompt and a word that the generated text must contain.
PROMPTS = {
    FULL_BLOCK_MODEL: ("Translate to German: The house is small.", "Haus"),
    PARTIAL_BLOCK_MODEL: ("The days of the week are Monday, Tuesday,", "Wednesday"),
}
PASSAGES = (Path(__file__).parent / "passages.txt").read_text().strip().split("\n\n")


def download_model(repository: str) -> Path:
    patterns = ["*.json", "*.safetensors", "*.txt", "*.model"]
    return Path(snapshot_download(repository, allow_patterns=patterns))


@torch.no_grad()
def generate_text(model: Any, directory: Path, prompt: str) -> str:
    tokenizer = AutoTokenizer.from_pretrained(directory)
    token_ids = model.generate(
        **tokenizer(prompt, return_tensors="pt"), max_new_tokens=10, do_sample=False
    )
    return str(tokenizer.decode(token_ids[0], skip_special_tokens=True))


@torch.no_grad()
def compute_log_probs(model: Any, directory: Path) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns the next-token log-probabilities for PASSAGES and the target token IDs.

    For an encoder-decoder model, the first sentence is the input and the rest is the target.
    """
    tokenizer = AutoTokenizer.from_pretrained(directory)
    logits, target_ids = [], []
    for passage in PASSAGES:
        if model.config.is_encoder_decoder:
            input_ids, label_ids = (
                tokenizer(text, return_tensors="pt").input_ids for text in passage.split(". ", 1)
            )
            logits.append(model(input_ids=input_ids, labels=label_ids).logits[0])
            target_ids.append(label_ids[0])
        else:
            token_ids = tokenizer(passage, return_tensors="pt").input_ids
            logits.append(model(input_ids=token_ids).logits[0, :-1])
            target_ids.append(token_ids[0, 1:])
    return torch.cat(logits).float().log_softmax(-1), torch.cat(target_ids)


def compute_perplexity(model: Any, directory: Path) -> float:
    return float(torch.nn.functional.nll_loss(*compute_log_probs(model, directory)).exp())


def compute_kl_divergence(original: torch.Tensor, candidate: torch.Tensor) -> float:
    """Returns KL(original || candidate) in nats per token, from log-probabilities."""
    divergence = torch.nn.functional.kl_div(
        candidate, original, log_target=True, reduction="batchmean"
    )
    return float(divergence)
