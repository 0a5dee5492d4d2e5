"""Decodes checkpoints to float64 with NumPy, independently of qfs and the loaders."""

import json
import struct
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

NUMPY_DTYPES = {
    "BF16": ml_dtypes.bfloat16,
    "F16": np.float16,
    "F32": np.float32,
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "I8": np.int8,
    "U8": np.uint8,
    "I32": np.int32,
    "I64": np.int64,
}
FP4_VALUES = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
SCALE_SUFFIXES = ("_scale", "_scale_inv", "_shape", "_zero_point")


def read_header(shard: Path) -> tuple[dict[str, Any], int]:
    """Returns a shard's tensor entries and the offset of its data."""
    with shard.open("rb") as file:
        (header_length,) = struct.unpack("<Q", file.read(8))
        entries = json.loads(file.read(header_length))
    entries.pop("__metadata__", None)
    return entries, 8 + header_length


def read_tensor_entries(directory: Path) -> dict[str, Any]:
    shards = sorted(directory.glob("*.safetensors"))
    return {name: entry for shard in shards for name, entry in read_header(shard)[0].items()}


def unpack_nibbles(packed: np.ndarray) -> np.ndarray:
    packed_bytes = packed.view(np.uint8)
    return np.stack([packed_bytes & 15, packed_bytes >> 4], axis=-1).reshape(len(packed_bytes), -1)


class Checkpoint:
    """A float checkpoint, or one in the layout of a default view, without stacked experts."""

    def __init__(self, directory: Path) -> None:
        config = json.loads((directory / "config.json").read_text()).get("quantization_config", {})
        weight_configs = [group["weights"] for group in config.get("config_groups", {}).values()]
        block_shapes = [config.get("weight_block_size")]
        block_shapes += [group.get("block_structure") for group in weight_configs]
        self.block_shape = next(filter(None, block_shapes), None)
        self.tensors: dict[str, np.ndarray] = {}
        self.size_bytes = 0
        for shard in directory.glob("*.safetensors"):
            entries, data_offset = read_header(shard)
            data = np.fromfile(shard, np.uint8, offset=data_offset)
            self.size_bytes += data_offset + len(data)
            for name, entry in entries.items():
                tensor_bytes = data[slice(*entry["data_offsets"])]
                dtype = NUMPY_DTYPES[entry["dtype"]]
                self.tensors[name] = tensor_bytes.view(dtype).reshape(entry["shape"])

    def list_tensor_names(self) -> list[str]:
        """Returns the decoded tensor names; a weight and its scales are one tensor."""
        stored_names = (name for name in self.tensors if not name.endswith(SCALE_SUFFIXES))
        return sorted(name.removesuffix("_packed") for name in stored_names)

    def find_scale(self, name: str) -> np.ndarray | None:
        return self.tensors.get(name + "_scale", self.tensors.get(name + "_scale_inv"))

    def list_quantized_names(self) -> list[str]:
        return [name for name in self.list_tensor_names() if self.find_scale(name) is not None]

    def decode_tensor(self, name: str) -> np.ndarray:
        stored_tensor = self.tensors.get(name + "_packed", self.tensors.get(name))
        assert stored_tensor is not None, name
        scale = self.find_scale(name)
        if scale is None:
            return stored_tensor.astype(np.float64)

        if stored_tensor.dtype == np.int32:
            codes = unpack_nibbles(stored_tensor) - 8.0
            if (packed_zero_points := self.tensors.get(name + "_zero_point")) is not None:
                # A word packs the zero points of eight rows.
                zero_points = unpack_nibbles(packed_zero_points.T.copy()).T[: len(codes)] - 8.0
                codes -= zero_points.repeat(codes.shape[1] // scale.shape[1], 1)
        elif stored_tensor.dtype == np.uint8:
            codes = FP4_VALUES[unpack_nibbles(stored_tensor)]
        else:
            codes = stored_tensor.astype(np.float64)
        scale = np.exp2(scale - 127.0) if scale.dtype == np.uint8 else scale.astype(np.float64)
        scale /= self.tensors.get(name + "_global_scale", 1)

        row_count, column_count = codes.shape
        block_height, block_width = 1, column_count // scale.shape[1]
        if self.block_shape and stored_tensor.dtype == ml_dtypes.float8_e4m3fn:
            block_height, block_width = self.block_shape
        element_scales = scale.repeat(block_height, 0).repeat(block_width, 1)
        return codes * element_scales[:row_count, :column_count]


def compute_relative_error(original: Checkpoint, candidate: Checkpoint, names: list[str]) -> float:
    """Returns norm(candidate - original) / norm(original) over the tensors in names."""
    squared_error_sum = squared_value_sum = 0.0
    for name in names:
        values = original.decode_tensor(name)
        squared_error_sum += float(np.square(candidate.decode_tensor(name) - values).sum())
        squared_value_sum += float(np.square(values).sum())
    return float(np.sqrt(squared_error_sum / squared_value_sum))
