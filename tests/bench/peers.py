"""Python benchmark commands: third-party converters and checkpoint loaders.

Each command returns a workload, so that imports are not timed. The last line of
output is the workload's elapsed seconds.
"""

import json
import os
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

Workload = Callable[[], object]
WORKER_COUNT = len(os.sched_getaffinity(0))


def list_shards(directory: str) -> list[Path]:
    return sorted(Path(directory).glob("*.safetensors"))


def quantize_with_llm_compressor(scheme: str, source: str, output_directory: str) -> Workload:
    """Quantize the same modules as qfs, using the preset named by scheme."""
    from llmcompressor import model_free_ptq

    ignore = ["lm_head", "re:.*embed_tokens$", "re:.*mlp.gate$"]
    return lambda: model_free_ptq(
        source,
        output_directory,
        scheme=scheme,
        ignore=ignore,
        max_workers=WORKER_COUNT,
        device="cpu",
    )


def merge_and_quantize(scheme: str, adapter: str, source: str, output_directory: str) -> Workload:
    """Merge adapter into a Llama with PEFT, save it, and quantize that with llm-compressor."""
    from peft import PeftModel
    from transformers import LlamaForCausalLM

    merged_directory = f"{output_directory}/merged"
    quantize = quantize_with_llm_compressor(scheme, merged_directory, f"{output_directory}/view")

    def run_workload() -> None:
        model = PeftModel.from_pretrained(LlamaForCausalLM.from_pretrained(source), adapter)
        # llm-compressor converts each shard in a thread, so one shard would leave cores idle.
        model.merge_and_unload().save_pretrained(merged_directory, max_shard_size="600MB")
        del model
        quantize()

    return run_workload


def decode_to_bf16(source: str, output_directory: str) -> Workload:
    """Dequantize source to BF16 with compressed-tensors."""
    from compressed_tensors.entrypoints import convert

    def run_workload() -> None:
        config = json.loads(Path(source, "config.json").read_text())
        if config["quantization_config"]["quant_method"] == "fp8":
            converter = convert.FP8BlockDequantizer.from_pretrained(source)
        else:
            converter = convert.CompressedTensorsDequantizer(source, ignore=["re:.*norm$"])
        convert.convert_checkpoint(
            source, output_directory, converter, max_workers=WORKER_COUNT, device="cpu"
        )

    return run_workload


def quantize_with_numpy(view: str, source: str, output_directory: str) -> Workload:
    """Write view (fp8-1d-256 or fp4-moe) of a BF16 source that has no partial blocks."""
    import ml_dtypes
    import numpy as np
    from safetensors.numpy import load_file, save_file

    def encode_weight(weight: Any, fp4: bool) -> tuple[Any, Any]:
        blocks = weight.astype(np.float32).reshape(len(weight), -1, 512 if fp4 else 256)
        amax = np.abs(blocks).max(axis=-1, keepdims=True)
        if fp4:
            scale = amax * np.float32(1 / 6)
            reciprocal = np.minimum(1 / scale, np.finfo(np.float32).max)
            nibbles = (blocks * reciprocal).astype(ml_dtypes.float4_e2m1fn).view(np.uint8)
            codes = nibbles[..., 0::2] | nibbles[..., 1::2] << 4
        else:
            scale = np.maximum(amax, np.float32(1e-12)) / np.float32(6)
            codes = (blocks / scale).astype(ml_dtypes.float8_e4m3fn)
        return codes.reshape(len(weight), -1), np.ascontiguousarray(scale[..., 0])

    def convert_shard(shard: Path) -> None:
        tensors = load_file(shard)
        for name in [name for name in tensors if name.endswith("_proj.weight")]:
            fp4 = view == "fp4-moe" and ".experts." in name
            tensors[name], tensors[name + "_scale_inv"] = encode_weight(tensors[name], fp4)
        save_file(tensors, Path(output_directory, shard.name))

    return lambda: list(ThreadPoolExecutor(WORKER_COUNT).map(convert_shard, list_shards(source)))


def load_with_safe_open(directory: str) -> Workload:
    """Copy every tensor out of its shard, by sorted name, as vLLM does."""
    import safetensors
    import safetensors.torch

    def run_workload() -> None:
        for shard in list_shards(directory):
            with safetensors.safe_open(shard, framework="pt") as tensors:
                for name in sorted(tensors.keys()):
                    tensors.get_tensor(name).clone()

    return run_workload


def load_with_transformers(directory: str) -> Workload:
    """Load a Llama, then copy every parameter, because loading may only mmap them."""
    from transformers import LlamaForCausalLM

    def run_workload() -> None:
        for parameter in LlamaForCausalLM.from_pretrained(directory).parameters():
            parameter.detach().clone()

    return run_workload


def main() -> None:
    commands: list[Callable[..., Workload]] = [
        quantize_with_llm_compressor,
        merge_and_quantize,
        decode_to_bf16,
        quantize_with_numpy,
        load_with_safe_open,
        load_with_transformers,
    ]
    run_workload = {command.__name__: command for command in commands}[sys.argv[1]](*sys.argv[2:])
    start = time.perf_counter()
    run_workload()
    print(f"\n{time.perf_counter() - start}")


if __name__ == "__main__":
    main()
