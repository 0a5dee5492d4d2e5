"""Constructs vLLM models without an engine or kernels."""

import json
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from operator import call
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from transformers.conversion_mapping import get_checkpoint_conversion_mapping
from vllm import EngineArgs
from vllm.config import set_current_vllm_config
from vllm.distributed import init_distributed_environment, initialize_model_parallel
from vllm.model_executor.model_loader.utils import initialize_model
from vllm.model_executor.models.registry import _EMBEDDING_MODELS
from vllm.platforms import current_platform
from vllm.platforms.cpu import CpuPlatform
from vllm.utils.torch_utils import set_default_torch_dtype

from schemes import create_quantization_config

QUANTIZATION = "vllm.model_executor.layers.quantization"
ENGINE_ARGUMENTS: dict[str, Any] = {
    "dtype": "bfloat16",
    "enable_prefix_caching": False,
    "enforce_eager": True,
    "max_model_len": 32,
    "max_num_seqs": 1,
    "kv_cache_memory_bytes": 1 << 27,
    "skip_tokenizer_init": True,
    "use_tqdm_on_load": False,
}
SHARED_MODULES = [
    "torch._dynamo",
    "transformers.modeling_utils",
    "vllm.model_executor.models.llava",
    "vllm.model_executor.models.deepseek_v2",
    "vllm.model_executor.models.qwen3_next",
    "vllm.model_executor.models.qwen3_vl",
    "vllm.model_executor.models.transformers",
    f"{QUANTIZATION}.fp8",
    f"{QUANTIZATION}.mxfp4",
    *(
        f"{QUANTIZATION}.compressed_tensors.compressed_tensors_moe.compressed_tensors_moe_{scheme}"
        for scheme in ("w4a4_mxfp4", "w4a4_nvfp4", "w8a8_fp8", "w8a8_int8", "wna16")
    ),
]


def prepare_process() -> None:
    """Imports what all models use, and patches vLLM for the rest of the process."""
    warnings.simplefilter("ignore")
    for name in SHARED_MODULES:
        import_module(name)
    # vLLM would start a new interpreter to inspect each architecture.
    mock.patch("vllm.model_executor.models.registry._run_in_subprocess", call).start()
    # vLLM waits between attempts to parse an invalid config.
    mock.patch("vllm.transformers_utils.repo_utils.time").start()
    # transformers formats each config for a log message, even if the message is not shown.
    mock.patch("transformers.PreTrainedConfig.__repr__", lambda self: type(self).__name__).start()
    # Some constructors load a processor, which has no effect on their layers.
    for name in ("cached_get_processor", "cached_get_image_processor"):
        mock.patch(f"vllm.transformers_utils.processor.{name}").start()
    # The CPU has no sparse attention, and the backend has no effect on the layers either.
    get_backend = CpuPlatform.get_attn_backend_cls

    def get_dense_backend(selected_backend: Any, attn_selector_config: Any, **options: Any) -> Any:
        dense_config = attn_selector_config._replace(use_sparse=False)
        return get_backend(selected_backend, dense_config, **options)

    CpuPlatform.get_attn_backend_cls = staticmethod(get_dense_backend)
    # Experts without a gate have only GPU kernels, and this module rejects them elsewhere.
    platform = mock.Mock(wraps=current_platform, is_cuda_alike=lambda: True)
    mock.patch("vllm.model_executor.layers.fused_moe.config.current_platform", platform).start()
    mock.patch("vllm.triton_utils.triton.set_allocator", create=True).start()  # GPU only.
    # Most schemes have only GPU kernels, and selecting one would fail before any weight loads.
    kernel = mock.MagicMock(__name__="NoKernel")
    packages = (QUANTIZATION, "vllm.model_executor.layers.fused_moe.unquantized_fused_moe_method")
    for module in [module for name, module in sys.modules.items() if name.startswith(packages)]:
        for name in list(vars(module)):
            if name.startswith(("init_", "choose_")) and name.endswith("_linear_kernel"):
                setattr(module, name, lambda *_, **__: kernel)
            elif name.startswith("select_") and name.endswith("_moe_backend"):
                setattr(module, name, lambda *_, **__: (kernel, kernel))
    warm_up_caches()


def warm_up_caches() -> None:
    """Pays vLLM's and transformers' first-use costs once, not in each forked process."""
    get_checkpoint_conversion_mapping("llama")
    with tempfile.TemporaryDirectory() as directory:
        config_json = {
            "architectures": ["LlamaForCausalLM"],
            "model_type": "llama",
            "quantization_config": create_quantization_config("fp8-dynamic"),
        }
        Path(directory, "config.json").write_text(json.dumps(config_json))
        create_engine_config(Path(directory))
    torch.cat([torch.empty(1, device="meta").normal_()] * 2)


def create_engine_config(directory: Path) -> Any:
    path = directory / "config.json"
    config_json = json.loads(path.read_text()) if path.exists() else {}
    architecture = (config_json.get("architectures") or [""])[0]
    # Without sentence-transformers' files, vLLM would take `LlamaModel` for a generator.
    is_base_model = architecture.endswith("Model") and architecture in _EMBEDDING_MODELS
    runner = "pooling" if is_base_model else "auto"
    return EngineArgs(str(directory), runner=runner, **ENGINE_ARGUMENTS).create_engine_config()


@contextmanager
def activate_config(config: Any) -> Iterator[None]:
    with set_current_vllm_config(config), set_default_torch_dtype(config.model_config.dtype):
        if not torch.distributed.is_initialized():
            with tempfile.TemporaryDirectory() as directory:
                init_distributed_environment(1, 0, f"file://{directory}/store", 0, "gloo")
                initialize_model_parallel()
        yield


class ReadMetaAsOnes(TorchDispatchMode):
    """Gives values to constructors that read a meta tensor, such as ALiBi slopes."""

    def __torch_dispatch__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if function is torch.ops.aten._local_scalar_dense.default and args[0].is_meta:
            return 1
        is_cpu_copy = (
            function is torch.ops.aten._to_copy.default and str(kwargs.get("device")) == "cpu"
        )
        if is_cpu_copy and args[0].is_meta:
            return torch.ones(args[0].shape, dtype=args[0].dtype, device="cpu")
        return function(*args, **kwargs)


def construct_model(config: Any, device: str) -> Any:
    with activate_config(config), torch.device(device):
        try:
            return initialize_model(config)
        except RuntimeError as error:
            if "meta tensor" not in str(error):
                raise
        config.compilation_config.static_forward_context.clear()
        with ReadMetaAsOnes():  # It slows every operation, so it is not the default.
            return initialize_model(config)
