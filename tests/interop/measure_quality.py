"""Prints the KL divergence of 4-bit variants of a model, as the rows of docs/quality.md."""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from transformers import AutoTokenizer

import corpus
from divergence import DivergenceEvaluator, format_mean, format_ratio
from numpy_decoder import Checkpoint
from pretrained import download_model

CALIBRATION_CHUNK_COUNT, CALIBRATION_CHUNK_SIZE = 8, 512
VIEWS = ["int4", "nvfp4", "mxfp4"]
PEERS = ["gptq", "awq"]
# The first variant of each view is the baseline of the ratios. The peers' baseline is int4's.
VARIANTS = [f"{view}{suffix}" for view in VIEWS for suffix in ["-released", "", "-imatrix"]] + PEERS


def measure_cpu_seconds(*command: str | Path) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    result = subprocess.run(command, capture_output=True, check=False)
    assert result.returncode == 0, result.stderr.decode(errors="replace")[-2000:]
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


class Experiment:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.source = download_model(options.repository)
        self.directory = options.cache / Path(options.repository).name
        self.directory.mkdir(parents=True, exist_ok=True)
        self.tokenizer = AutoTokenizer.from_pretrained(self.source)
        passages_path = options.cache / "passages.json"
        if not passages_path.exists():
            passages_path.write_text(json.dumps(corpus.assemble_passages()))
        self.passages = json.loads(passages_path.read_text())
        self.calibration_path = self.directory / "calibration.txt"
        calibration_texts = self.tokenizer.batch_decode(self.tokenize_split("calibration"))
        self.calibration_path.write_text("\n\n".join(calibration_texts))

    def tokenize_split(self, split: str) -> torch.Tensor:
        rows = self.tokenizer(self.passages[split], add_special_tokens=False).input_ids
        return torch.tensor([row[: corpus.PASSAGE_TOKEN_COUNT] for row in rows])

    def run_once(self, output_path: Path, *command: str | Path) -> float:
        """Runs command unless output_path is cached, and returns the CPU seconds that it took."""
        seconds_path = output_path.with_suffix(".seconds")
        if not seconds_path.exists():
            seconds_path.write_text(str(measure_cpu_seconds(*command)))
        return float(seconds_path.read_text())

    def create_importance_matrix(self) -> tuple[Path, float]:
        path = self.directory / "imatrix.gguf"
        chunk_size = str(CALIBRATION_CHUNK_SIZE)
        return path, self.run_once(
            path,
            *("qfs", "run", self.source, "--view", "gguf-q8_0", "--", "llama-imatrix", "-m", "{}"),
            *("-f", self.calibration_path, "-o", path, "--no-ppl", "--threads", "1"),
            *("--ctx-size", chunk_size, "--batch-size", chunk_size),
            *("--chunks", str(CALIBRATION_CHUNK_COUNT)),
        )

    def run_peer(self, method: str) -> tuple[Checkpoint, float]:
        directory = self.directory / f"{method}-{self.options.group_size}"
        token_count = CALIBRATION_CHUNK_COUNT * CALIBRATION_CHUNK_SIZE
        token_ids = self.tokenizer(self.calibration_path.read_text()).input_ids[:token_count]
        tokens_path = self.directory / "calibration.pt"
        torch.save(torch.tensor(token_ids).view(CALIBRATION_CHUNK_COUNT, -1), tokens_path)
        script = Path(__file__).with_name("calibrate_peer.py")
        command = (sys.executable, script, method, str(self.options.group_size))
        seconds = self.run_once(directory, *command, self.source, tokens_path, directory)
        return Checkpoint(directory), seconds

    def quantize_variant(self, variant: str) -> tuple[Checkpoint, float]:
        """Returns the checkpoint and the CPU seconds of all the commands that produce it."""
        if variant in PEERS:
            return self.run_peer(variant)
        view, _, suffix = variant.partition("-")
        binary = self.options.released_binary if suffix == "released" else "qfs"
        flags: list[str | Path] = ["--view", view]
        seconds = 0.0
        if view == "int4":
            flags += ["--block", f"1x{self.options.group_size}"]
        if suffix == "imatrix":
            path, seconds = self.create_importance_matrix()
            flags += ["--imatrix", path]
        with tempfile.TemporaryDirectory() as name:
            directory = Path(name) / "export"
            seconds += measure_cpu_seconds(binary, "export", self.source, directory, *flags)
            return Checkpoint(directory), seconds


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repository", help="a model on the Hub")
    parser.add_argument("variants", nargs="+", choices=VARIANTS)
    parser.add_argument("--group-size", type=int, default=64, help="of int4, GPTQ and AWQ")
    parser.add_argument("--released-binary", help="the qfs that converts the -released variants")
    parser.add_argument("--split", choices=["evaluation", "tuning"], default="evaluation")
    parser.add_argument("--cache", type=Path, default=Path.home() / ".cache/qfs-quality")
    options = parser.parse_args()
    if not options.released_binary and any("-released" in name for name in options.variants):
        parser.error("the -released variants require --released-binary")
    return options


def main() -> None:
    options = parse_options()
    os.environ["OMP_NUM_THREADS"] = "1"  # A spinning thread would inflate a peer's CPU time.
    experiment = Experiment(options)
    token_ids = experiment.tokenize_split(options.split)
    evaluator = DivergenceEvaluator(experiment.source, token_ids, experiment.directory)
    baselines: dict[str, np.ndarray] = {}
    print("| variant | modules | MB | KL | ratio | CPU seconds |")
    for variant in options.variants:
        checkpoint, seconds = experiment.quantize_variant(variant)
        divergences = evaluator.measure_divergences(checkpoint)
        view = "int4" if variant in PEERS else variant.partition("-")[0]
        ratio = format_ratio(divergences, baselines.setdefault(view, divergences))
        print(
            f"| {variant} | {len(checkpoint.list_quantized_names())}"
            f" | {checkpoint.size_bytes / 1e6:.1f} | {format_mean(divergences)}"
            f" | {ratio} | {seconds:.1f} |",
            flush=True,
        )
        del checkpoint  # Released before the next one is read, to bound peak memory.


if __name__ == "__main__":
    main()
