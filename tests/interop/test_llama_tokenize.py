"""Compares llama-tokenize on a mounted GGUF view with the source's own tokenizer."""

import json
from pathlib import Path

import gguf
import pytest
import torch
from sentencepiece import SentencePieceProcessor
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaTokenizer

from llama_cpp_cli import SMALLEST_SIZE, SMOLLM_REPOSITORIES, find_gguf, run_llama
from pretrained import PASSAGES, download_model
from qfs_cli import mount_view
from synthetic_tokenizers import (
    BOS_TOKEN,
    BPE_SETTINGS,
    EOS_TOKEN,
    TEXTS,
    VOCAB_SIZE,
    save_tiktoken,
    train_bpe,
    train_sentencepiece,
)
from tiny_models import build_tiny_config

# llama.cpp approximates these patterns: it ends a word at a combining mark, and for Kimi K2 it
# does not split at a change of case. No metadata changes that.
KNOWN_MISMATCHES = {
    "tekken": {"combining-marks"},
    "gpt-4o": {"combining-marks"},
    "kimi-k2": {"combining-marks", "code"},
}


def save_weights(model_type: str, directory: Path) -> None:
    config = build_tiny_config(model_type)
    config.vocab_size = VOCAB_SIZE
    AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(directory)


def tokenize_view(
    source: Path, texts: dict[str, str], expected_pre_tokenizer: str | None = None
) -> dict[str, list[int]]:
    with mount_view(source, "gguf-bf16") as directory:
        path = find_gguf(directory)
        if expected_pre_tokenizer:
            field = gguf.GGUFReader(path).fields["tokenizer.ggml.pre"]
            assert field.contents() == expected_pre_tokenizer
        options: list[str | Path] = ["-m", path, "--stdin", "--ids", "--no-escape"]
        return {
            name: json.loads(run_llama("tokenize", *options, input_text=text))
            for name, text in texts.items()
        }


@pytest.mark.required
def test_smollm_tokens_match_transformers() -> None:
    source = download_model(SMOLLM_REPOSITORIES[SMALLEST_SIZE])
    tokenizer = AutoTokenizer.from_pretrained(source)
    texts = TEXTS | {"passages": "\n\n".join(PASSAGES), "python": Path(__file__).read_text()}
    expected = {name: tokenizer(text).input_ids for name, text in texts.items()}
    assert tokenize_view(source, texts) == expected


@pytest.mark.parametrize("pre_tokenizer", BPE_SETTINGS)
def test_bpe_tokens_match_tokenizers(pre_tokenizer: str, tmp_path: Path) -> None:
    settings = BPE_SETTINGS[pre_tokenizer]
    tokenizer = train_bpe(settings)
    save_weights(settings.model_type, tmp_path)
    if pre_tokenizer == "kimi-k2":
        save_tiktoken(tokenizer, tmp_path)
    else:
        tokenizer.save(str(tmp_path / "tokenizer.json"))
        roles = {"bos_token": BOS_TOKEN, "eos_token": EOS_TOKEN}
        (tmp_path / "tokenizer_config.json").write_text(json.dumps(roles))
    actual = tokenize_view(tmp_path, TEXTS, pre_tokenizer)
    mismatches = {
        name for name, text in TEXTS.items() if actual[name] != tokenizer.encode(text).ids
    }
    assert mismatches == KNOWN_MISMATCHES.get(pre_tokenizer, set())


@pytest.mark.parametrize("adds_prefix_space", [True, False])
def test_sentencepiece_tokens_match_sentencepiece(adds_prefix_space: bool, tmp_path: Path) -> None:
    save_weights("llama", tmp_path)
    train_sentencepiece(tmp_path, adds_prefix_space=adds_prefix_space)
    processor = SentencePieceProcessor(str(tmp_path / "tokenizer.model"))
    expected = {name: processor.encode(text, add_bos=True) for name, text in TEXTS.items()}
    assert tokenize_view(tmp_path, TEXTS, "default") == expected


@pytest.mark.parametrize("has_model_file", [True, False])
def test_converted_sentencepiece_tokens_match_transformers(
    has_model_file: bool, tmp_path: Path
) -> None:
    save_weights("llama", tmp_path)
    train_sentencepiece(tmp_path, adds_prefix_space=True)
    LlamaTokenizer.from_pretrained(tmp_path, add_bos_token=True).save_pretrained(tmp_path)
    if not has_model_file:
        (tmp_path / "tokenizer.model").unlink()
    tokenizer = AutoTokenizer.from_pretrained(tmp_path)
    texts = TEXTS | {"end-token": "Hello</s>"}
    expected = {name: tokenizer(text).input_ids for name, text in texts.items()}
    assert tokenize_view(tmp_path, texts, "default") == expected
