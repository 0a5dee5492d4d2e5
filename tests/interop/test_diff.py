"""Tests that qfs diff matches a float64 computation on a pretrained model."""

import json

import numpy as np
import pytest

import pretrained
from numpy_decoder import Checkpoint, compute_relative_error
from qfs_cli import COMPRESSED_VIEWS, mount_view, run_qfs


@pytest.mark.parametrize("view", ["fp8-block128", "fp8-1d-256", *COMPRESSED_VIEWS])
def test_diff_metrics_match_numpy(view: str) -> None:
    source = pretrained.download_model(pretrained.PARTIAL_BLOCK_MODEL)
    with mount_view(source, view) as directory:
        report = json.loads(run_qfs("diff", source, directory, "--json", expected_exit_code=1))
        original, converted = Checkpoint(source), Checkpoint(directory)

    expected_total_error = compute_relative_error(original, converted, original.list_tensor_names())
    assert report["rel_error"] == pytest.approx(expected_total_error, rel=1e-4)
    metrics_by_name = {tensor["name"]: tensor for tensor in report["tensors"]}
    assert sorted(metrics_by_name) == original.list_tensor_names()
    for name, tensor in metrics_by_name.items():
        a, b = original.decode_tensor(name).ravel(), converted.decode_tensor(name).ravel()
        expected = {
            "rel_error": np.linalg.norm(b - a) / np.linalg.norm(a),
            "max_abs_error": np.abs(b - a).max(),
            "cosine": a @ b / np.linalg.norm(a) / np.linalg.norm(b),
            "flushed_to_zero": np.count_nonzero((a != 0) & (b == 0)),
        }
        assert {key: tensor[key] for key in expected} == pytest.approx(expected, rel=1e-4), name
