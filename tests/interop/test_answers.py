"""Tests that quantized views of real encoder, speech and base models keep their answers."""

import io
import re
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import pytest
import torch
import transformers
from scipy.io import wavfile
from scipy.signal import resample_poly
from transformers import AutoProcessor, AutoTokenizer

from numpy_decoder import Checkpoint
from pretrained import PARTIAL_BLOCK_MODEL, download_model
from qfs_cli import run_qfs

pytestmark = [pytest.mark.required, pytest.mark.parametrize("view", ["int8", "fp8-dynamic"])]

BERT = "google-bert/bert-base-uncased"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
# The start of the error with which a view stops transformers on purpose.
GUARD_MESSAGE = "The transformers file in the config seems to be incorrect"
WHISPER_SAMPLE_RATE = 16000
SENTENCES = ["A man is eating bread.", "The stock market fell today.", "Cats sleep all day."]
# Random weights or missing scales give a similarity far below this, or NaN.
MIN_COSINE_SIMILARITY = 0.95


def load_model(class_name: str, directory: Path) -> Any:
    return getattr(transformers, class_name).from_pretrained(directory).eval()


@contextmanager
def load_view(repository: str, class_name: str, view: str, *flags: str) -> Iterator[Any]:
    """Skips the test if the view has a guard, since an error is not a wrong answer."""
    with tempfile.TemporaryDirectory() as name:
        run_qfs("export", download_model(repository), name, "--view", view, *flags)
        assert Checkpoint(Path(name)).list_quantized_names()
        try:
            model = load_model(class_name, Path(name))
        except ValueError as error:
            if GUARD_MESSAGE not in str(error):
                raise
            pytest.skip(str(error))
        yield model


@cache
def compute_original_answer(
    repository: str, class_name: str, compute_answer: Callable[[Any, Path], Any]
) -> Any:
    source = download_model(repository)
    return compute_answer(load_model(class_name, source), source)


@torch.no_grad()
def fill_masks(model: Any, source: Path) -> list[str]:
    tokenizer = AutoTokenizer.from_pretrained(source)
    prompts = ["Paris is the [MASK] of France.", "Thank you very [MASK] for your help."]
    inputs = tokenizer(prompts, padding=True, return_tensors="pt")
    logits = model(**inputs).logits[inputs.input_ids == tokenizer.mask_token_id]
    return list(tokenizer.convert_ids_to_tokens(logits.argmax(-1)))


@torch.no_grad()
def classify_hypotheses(model: Any, source: Path) -> list[str]:
    hypotheses = ["A man is making music.", "The man is asleep in bed."]
    premises = ["A man is playing a guitar on stage."] * len(hypotheses)
    tokenizer = AutoTokenizer.from_pretrained(source)
    logits = model(**tokenizer(premises, hypotheses, padding=True, return_tensors="pt")).logits
    return [model.config.id2label[index] for index in logits.argmax(-1).tolist()]


@torch.no_grad()
def transcribe_speech(model: Any, source: Path) -> list[str]:
    command = [
        "espeak-ng",
        "--stdout",
        "-v",
        "en-us",
        "-s",
        "130",
        "Thank you very much",
    ]
    sample_rate, samples = wavfile.read(io.BytesIO(subprocess.check_output(command)))
    audio = resample_poly(samples / 2**15, WHISPER_SAMPLE_RATE, sample_rate)
    processor = AutoProcessor.from_pretrained(source)
    inputs = processor(audio, sampling_rate=WHISPER_SAMPLE_RATE, return_tensors="pt")
    features = inputs.input_features.to(model.dtype)
    # compressed-tensors decompresses in the model's first forward pass. generate calls the
    # encoder before that, and would raise a dtype error.
    model(features, decoder_input_ids=torch.tensor([[model.config.decoder_start_token_id]]))
    token_ids = model.generate(features, language="en", max_new_tokens=12)
    return re.findall(r"\w+", processor.decode(token_ids[0], skip_special_tokens=True).lower())


@torch.no_grad()
def embed_sentences(model: Any, source: Path) -> torch.Tensor:
    tokenizer = AutoTokenizer.from_pretrained(source)
    outputs = [model(**tokenizer(sentence, return_tensors="pt")) for sentence in SENTENCES]
    return torch.cat([output.last_hidden_state.float().mean(1) for output in outputs])


@pytest.mark.filterwarnings("ignore:Reached EOF")  # espeak-ng cannot write a length to a pipe.
@pytest.mark.parametrize(
    ("repository", "class_name", "compute_answer", "expected"),
    [
        pytest.param(BERT, "AutoModelForMaskedLM", fill_masks, "capital much", id="bert"),
        pytest.param(
            "facebook/bart-large-mnli",
            "AutoModelForSequenceClassification",
            classify_hypotheses,
            "entailment contradiction",
            id="bart",
        ),
        pytest.param(
            "openai/whisper-tiny",
            "AutoModelForSpeechSeq2Seq",
            transcribe_speech,
            "thank you very much",
            id="whisper",
        ),
    ],
)
def test_view_gives_original_answer(
    repository: str,
    class_name: str,
    compute_answer: Callable[[Any, Path], Any],
    expected: str,
    view: str,
) -> None:
    assert compute_original_answer(repository, class_name, compute_answer) == expected.split()
    with load_view(repository, class_name, view) as model:
        assert compute_answer(model, download_model(repository)) == expected.split()


@pytest.mark.parametrize(
    ("repository", "flags"),
    [
        pytest.param(BERT, [], id="bert"),
        pytest.param(MINILM, [], id="minilm"),
        pytest.param(PARTIAL_BLOCK_MODEL, ["--keep", "*.layers.0.*"], id="smollm2-keep"),
    ],
)
def test_base_model_gives_original_embeddings(repository: str, flags: list[str], view: str) -> None:
    expected = compute_original_answer(repository, "AutoModel", embed_sentences)
    with load_view(repository, "AutoModel", view, *flags) as model:
        actual = embed_sentences(model, download_model(repository))
    assert torch.cosine_similarity(actual, expected).min() > MIN_COSINE_SIMILARITY
