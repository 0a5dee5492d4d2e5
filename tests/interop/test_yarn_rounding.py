"""Measures on trained weights what llama.cpp's own YaRN range costs.

SmolLM2 has the 32 frequency pairs of gpt-oss and Kimi K2. Its frequencies are shifted by the
differences between llama.cpp's and those of each release.
"""

import pytest
import torch
import transformers

from llama_cpp_cli import EVALUATION_TEXT, SMALLEST_SIZE, SMOLLM_REPOSITORIES
from pretrained import download_model

pytestmark = pytest.mark.slow

TOKEN_COUNT = 2048
# This is less than the KL divergence of the model's gguf-q8_0 view.
MAX_KL_DIVERGENCE = 0.0005


def compute_frequencies(theta: float, ramp_start: float, ramp_end: float) -> torch.Tensor:
    pairs = torch.arange(32.0)
    progress = ((pairs - ramp_start) / (ramp_end - ramp_start)).clamp(0, 1)
    return theta ** (-pairs / 32) * (1 - progress + progress / 32)


def test_only_kimi_k2_needs_a_correction() -> None:
    source = download_model(SMOLLM_REPOSITORIES[SMALLEST_SIZE])
    model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    tokens = torch.tensor([tokenizer.encode(EVALUATION_TEXT)[:TOKEN_COUNT]])
    rope = model.model.rotary_emb
    frequencies = rope.inv_freq.clone()

    @torch.inference_mode()
    def compute_log_probabilities(shifts: torch.Tensor | float) -> torch.Tensor:
        rope.inv_freq = frequencies + shifts
        output = model(tokens, logits_to_keep=torch.arange(0, TOKEN_COUNT, 4))
        return output.logits[0].log_softmax(-1)

    expected = compute_log_probabilities(0.0)
    gpt_oss, kimi_k2 = (
        float((expected.exp() * (expected - compute_log_probabilities(shifts))).sum(-1).mean())
        for shifts in [
            compute_frequencies(150000, 8, 18) - compute_frequencies(150000, 8.0928, 17.398),
            compute_frequencies(50000, 8, 20) - compute_frequencies(50000, 19, 20),
        ]
    )
    print(f"\nKL divergence: gpt-oss {gpt_oss:.6f}, Kimi K2 {kimi_k2:.6f}")
    assert gpt_oss < MAX_KL_DIVERGENCE < kimi_k2
