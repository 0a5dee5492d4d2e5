"""Reads a checkpoint with a threaded loader: threaded_loaders.py LOADER DIRECTORY [--verify].

The last line of output is the load's elapsed seconds. --verify prints a digest of the data
and the mount's counters, as JSON, instead.
"""

import argparse
import ctypes
import hashlib
import json
import mmap
import os
import struct
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from fastsafetensors import fastsafe_open
from runai_model_streamer import SafetensorsStreamer
from safetensors import safe_open

NamedTensors = Iterator[tuple[str, torch.Tensor]]
AIO_SYSCALL_NUMBERS = {
    "x86_64": {"setup": 206, "destroy": 207, "getevents": 208, "submit": 209},
    "aarch64": {"setup": 0, "destroy": 1, "getevents": 4, "submit": 2},
}


def load_with_safetensors(shards: list[Path]) -> NamedTensors:
    for shard in shards:
        with safe_open(shard, framework="pt") as tensors:
            for name in sorted(tensors.keys()):
                yield name, tensors.get_tensor(name).clone()


def load_with_fastsafetensors(shards: list[Path]) -> NamedTensors:
    with fastsafe_open([str(shard) for shard in shards], device="cpu", nogds=True) as tensors:
        for name in list(tensors.keys()):
            yield name, tensors.get_tensor(name)


def load_with_runai(shards: list[Path]) -> NamedTensors:
    with SafetensorsStreamer() as streamer:
        streamer.stream_files([str(shard) for shard in shards])
        yield from streamer.get_tensors()


def copy_from_mmap(shard: Path, destination: torch.Tensor) -> None:
    """InstantTensor's MMAP backend: up to 28 threads copy chunks of 2 MiB."""
    with shard.open("rb") as file:
        source = torch.frombuffer(mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE), dtype=torch.uint8)
    chunks = destination[: len(source)].split(2 << 20)
    with ThreadPoolExecutor(28) as pool:  # copy_ releases the GIL, so page faults are concurrent.
        list(pool.map(torch.Tensor.copy_, chunks, source.split(2 << 20)))


def call_aio(name: str, *arguments: int) -> int:
    number = AIO_SYSCALL_NUMBERS[os.uname().machine][name]
    result = ctypes.CDLL(None, use_errno=True).syscall(*map(ctypes.c_long, [number, *arguments]))
    if result < 0:
        raise OSError(ctypes.get_errno(), f"io_{name} failed")
    return int(result)


def read_with_aio(shard: Path, destination: torch.Tensor) -> None:
    """InstantTensor's AIO backend: O_DIRECT reads of 8 MiB, up to 512 of them in flight."""
    io_depth = 512
    descriptor = os.open(shard, os.O_RDONLY | os.O_DIRECT)
    context = ctypes.c_ulong()
    call_aio("setup", io_depth, ctypes.addressof(context))
    event = (ctypes.c_int64 * 4)()  # struct io_event

    def wait_for_read() -> None:
        call_aio("getevents", context.value, 1, 1, ctypes.addressof(event), 0)
        assert event[2] > 0, f"a read of {shard} returned {event[2]}"

    chunks = destination.split(8 << 20)
    for index, chunk in enumerate(chunks):
        if index >= io_depth:
            wait_for_read()
        # struct iocb, whose opcode 0 is IOCB_CMD_PREAD
        fields = struct.pack("20xIQQq16x", descriptor, chunk.data_ptr(), len(chunk), index << 23)
        request = ctypes.create_string_buffer(fields)
        request_pointer = ctypes.pointer(request)
        call_aio("submit", context.value, 1, ctypes.addressof(request_pointer))
    for _ in range(min(len(chunks), io_depth)):
        wait_for_read()
    call_aio("destroy", context.value)
    os.close(descriptor)


def load_like_instanttensor(shards: list[Path]) -> NamedTensors:
    """Reproduces the reads of InstantTensor 0.2.3, which itself requires CUDA."""
    torch.set_num_threads(1)
    for shard in shards:
        with shard.open("rb") as file:
            header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
            data_offset = file.tell()
        header.pop("__metadata__", None)
        aligned_size = -(-shard.stat().st_size // mmap.PAGESIZE) * mmap.PAGESIZE
        content = torch.frombuffer(mmap.mmap(-1, aligned_size), dtype=torch.uint8)
        use_mmap = os.environ.get("INSTANTTENSOR_BACKEND") == "MMAP"
        (copy_from_mmap if use_mmap else read_with_aio)(shard, content)
        data = content[data_offset:]
        for name, entry in header.items():
            yield name, data[slice(*entry["data_offsets"])]


LOADERS: dict[str, Callable[[list[Path]], NamedTensors]] = {
    "safetensors": load_with_safetensors,
    "fastsafetensors": load_with_fastsafetensors,
    "runai": load_with_runai,
    "instanttensor-pattern": load_like_instanttensor,
}


def compute_digest(tensors: NamedTensors) -> str:
    digests = {
        name: hashlib.sha256(tensor.reshape(-1).view(torch.uint8).numpy()).hexdigest()
        for name, tensor in tensors
    }
    return hashlib.sha256(json.dumps(digests, sort_keys=True).encode()).hexdigest()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("loader", choices=LOADERS)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--verify", action="store_true")
    options = parser.parse_args()
    start_time = time.perf_counter()
    tensors = LOADERS[options.loader](sorted(options.directory.glob("*.safetensors")))
    if options.verify:
        digest = compute_digest(tensors)
        counters = json.loads((options.directory.parent / ".qfs/stats.json").read_text())
        print(json.dumps({"digest": digest, **counters}))
    else:
        for _ in tensors:
            pass
        print(time.perf_counter() - start_time)


if __name__ == "__main__":
    main()
