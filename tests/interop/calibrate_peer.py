"""Writes an asymmetric int4 checkpoint with llm-compressor's GPTQ or AWQ at default settings."""

import argparse
from pathlib import Path
from typing import Any

import torch
from compressed_tensors.quantization import preset_name_to_scheme
from datasets import Dataset
from llmcompressor import oneshot
from llmcompressor.modifiers.gptq import GPTQModifier
from llmcompressor.modifiers.quantization import QuantizationModifier
from llmcompressor.modifiers.transform.awq import AWQModifier
from llmcompressor.pipelines.cache import IntermediatesCache

from transformers_loader import load_model


def build_recipe(method: str, group_size: int) -> list[Any]:
    scheme = preset_name_to_scheme("W4A16_ASYM", ["Linear"])
    scheme.weights.group_size = group_size
    settings = {"config_groups": {"group_0": scheme}, "ignore": ["lm_head"]}
    if method == "gptq":
        return [GPTQModifier(**settings)]
    # AWQ pins its activations for transfers to a GPU, which raises an error if there is none.
    IntermediatesCache.pin_memory = lambda *_: None
    return [AWQModifier(), QuantizationModifier(**settings)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("method", choices=["gptq", "awq"])
    parser.add_argument("group_size", type=int)
    parser.add_argument("source", type=Path)
    parser.add_argument("tokens", type=Path, help="a saved tensor with one sample per row")
    parser.add_argument("output_directory")
    options = parser.parse_args()
    token_ids = torch.load(options.tokens)
    samples = {"input_ids": token_ids, "attention_mask": torch.ones_like(token_ids)}
    oneshot(
        # Without BF16 instructions, a CPU multiplies float32 several times faster.
        model=load_model(options.source).float(),
        processor=str(options.source),
        recipe=build_recipe(options.method, options.group_size),
        dataset=Dataset.from_dict(samples),
        num_calibration_samples=len(token_ids),
        max_seq_length=token_ids.shape[1],
        output_dir=options.output_directory,
    )


if __name__ == "__main__":
    main()
