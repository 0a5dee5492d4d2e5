"""Removes overhead that dominates the thousands of loads of tiny models in a sweep."""

import contextlib
import ctypes
import functools
import gc
import importlib
import os
from collections.abc import Callable
from typing import Any

import torch
from compressed_tensors.logger import logger
from torch._decomp import global_decomposition_table

from .model_classes import preload_modules

# Parameters of glibc's mallopt.
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
LAZY_IMPORTS = [
    "compressed_tensors.linear.compressed_linear",
    "transformers.integrations.compressed_tensors",
    "transformers.integrations.finegrained_fp8",
    "transformers.quantizers.quantizer_compressed_tensors",
]
# Model construction and compressed-tensors call these on meta tensors.
META_OPERATIONS = [
    "uniform_",
    "normal_",
    "clamp",
    "div",
    "add",
    "add_",
    "mul",
    "sub",
    "round",
    "where",
    "abs",
]
# The registrations last as long as this object.
META_LIBRARY = torch.library.Library("aten", "IMPL", "Meta")


def describe_argument(value: Any) -> Any:
    if torch.is_tensor(value):
        return value.shape, value.stride(), value.dtype, value.device
    return type(value), value


def cache_meta_kernel(kernel: Callable[..., Any], is_in_place: bool) -> Callable[..., Any]:
    """PyTorch computes result shapes in Python, which takes about a millisecond per call."""
    layouts = {}

    def run_kernel(*args: Any, **kwargs: Any) -> Any:
        key = (*map(describe_argument, [*args, *kwargs.values()]), *kwargs)
        if key not in layouts:
            layouts[key] = describe_argument(kernel(*args, **kwargs))
        shape, stride, dtype, device = layouts[key]
        if is_in_place:
            return args[0]
        return torch.empty_strided(shape, stride, dtype=dtype, device=device)

    return run_kernel


def cache_meta_kernels() -> None:
    tables = global_decomposition_table
    for operation, kernel in (tables["post_autograd"] | tables["meta"]).items():
        schema = getattr(operation, "_schema", None)
        if schema and (name := schema.name.removeprefix("aten::")) in META_OPERATIONS:
            is_composite = torch._C._dispatch_has_kernel_for_dispatch_key(
                operation.name(), "CompositeImplicitAutograd"
            )
            if not is_composite and not any(argument.is_out for argument in schema.arguments):
                cached_kernel = cache_meta_kernel(kernel, name.endswith("_"))
                META_LIBRARY.impl(operation, cached_kernel, allow_override=True)


def convolve_in_float32(*args: Any, **kwargs: Any) -> torch.Tensor:
    """Without AVX-512, PyTorch's BF16 convolution is too slow for the sweep's timeout."""
    if kwargs or any(value.dtype != torch.bfloat16 for value in args if torch.is_tensor(value)):
        return torch.conv2d(*args, **kwargs)
    widened = [value.float() if torch.is_tensor(value) else value for value in args]
    return torch.conv2d(*widened).bfloat16()


@functools.cache
def prepare_process() -> None:
    os.environ["HF_DEACTIVATE_ASYNC_LOAD"] = "1"
    os.environ["GOMAXPROCS"] = "1"
    torch.set_num_threads(1)
    # Reusing freed tensors' memory avoids page faults.
    with contextlib.suppress(AttributeError):  # Only glibc has mallopt.
        ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, 1 << 30)
        ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 32 << 20)
    logger.remove()
    gc.disable()
    preload_modules()
    for name in LAZY_IMPORTS:
        importlib.import_module(name)
    cache_meta_kernels()
    torch.nn.functional.conv2d = convolve_in_float32
    gc.freeze()
