"""Starts an engine and generates one token: first_token.py ENGINE DIRECTORY.

It prints the token, and the Unix time at which the token was available.
"""

import os
import sys
import time
from pathlib import Path

PROMPT = "The capital of France is"


def report_token(text: str) -> None:
    print(f"\nfirst token {text!r} at {time.time()}", flush=True)


def generate_with_transformers(directory: str) -> None:
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(directory)
    model = AutoModelForCausalLM.from_pretrained(directory)
    inputs = tokenizer(PROMPT, return_tensors="pt")
    token_ids = model.generate(**inputs, max_new_tokens=1, do_sample=False)
    report_token(tokenizer.decode(token_ids[0, -1]))


def generate_with_vllm(directory: str) -> None:
    sys.path.append(str(Path(__file__).parents[1] / "interop"))
    from vllm_settings import VLLM_ENVIRONMENT

    os.environ.update(VLLM_ENVIRONMENT)
    from vllm import LLM, SamplingParams

    # Compilation and a large KV cache would add time that hides the load.
    engine = LLM(
        directory,
        enforce_eager=True,
        max_model_len=32,
        max_num_seqs=1,
        max_num_batched_tokens=32,
        kv_cache_memory_bytes=128 << 20,
    )
    (result,) = engine.generate([PROMPT], SamplingParams(temperature=0, max_tokens=1))
    report_token(result.outputs[0].text)


if __name__ == "__main__":
    {"transformers": generate_with_transformers, "vllm": generate_with_vllm}[sys.argv[1]](
        sys.argv[2]
    )
