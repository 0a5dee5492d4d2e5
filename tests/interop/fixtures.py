"""Regenerates families.txt, the fixture against which the Go tests check the family table.

The fixture lists each tiny model's matrices and stacked experts, and which of them a view
converts. Commit it only after the loader tests pass for those views.
"""

import json
import tempfile
from collections import defaultdict
from pathlib import Path

from numpy_decoder import read_tensor_entries
from qfs_cli import mount_view
from tiny_models import MODEL_FAMILIES, save_tiny_model

FIXTURE_PATH = Path(__file__).parent.parent / "testdata" / "families.txt"
# qfs rejects fp8-block128 of these types.
VIEWS_BY_TYPE = {"gpt_oss": "mxfp4", "minimax_m3_vl": "fp8-dynamic"}


def format_variants(variants: list[str]) -> str:
    return variants[0] if len(variants) == 1 else "{" + ",".join(variants) + "}"


def merge_with_braces(names: list[str]) -> list[str]:
    """Merges names that differ in one dot-separated component into shell brace notation."""
    split_names = [tuple(name.split(".")) for name in names]
    for offset_from_end in range(1, max(map(len, split_names)) + 1):
        variants_by_affixes = defaultdict(list)
        for name in split_names:
            index = max(len(name) - offset_from_end, 0)
            variants_by_affixes[name[:index], name[index + 1 :]].append(name[index])
        split_names = [
            (*prefix, format_variants(variants), *suffix)
            for (prefix, suffix), variants in variants_by_affixes.items()
        ]
    return sorted(".".join(name) for name in split_names)


def format_fixture_entry(source: Path) -> str:
    config = json.loads((source / "config.json").read_text())
    view_name = VIEWS_BY_TYPE.get(config["model_type"], "fp8-block128")
    with mount_view(source, view_name) as directory:
        view_entries = read_tensor_entries(directory)
    names_by_action_and_shape = defaultdict(list)
    for name, entry in sorted(read_tensor_entries(source).items()):
        if len(entry["shape"]) > 1:
            view_dtype = view_entries.get(name, {}).get("dtype")
            action = "stays" if view_dtype == entry["dtype"] else "converts"
            names_by_action_and_shape[action, "x".join(map(str, entry["shape"]))].append(name)
    lines = [f"{source.name} {config['model_type']} {view_name}"]
    for (action, shape), names in sorted(names_by_action_and_shape.items()):
        lines += [f"{action} {shape} {name}" for name in merge_with_braces(names)]
    return "\n".join(lines)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temp_directory:
        fixture_entries = [
            format_fixture_entry(save_tiny_model(family, Path(temp_directory)))
            for family in MODEL_FAMILIES
        ]
    FIXTURE_PATH.write_text("\n\n".join(fixture_entries) + "\n")
