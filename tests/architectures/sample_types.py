"""Prints a seeded sample of the table's model types: a line for transformers, then one for vLLM."""

import argparse
import hashlib
from pathlib import Path

from architectures.table_overrides import MISTRAL_NATIVE, VLLM_STACK_EQUIVALENTS

VLLM_FLAGS = {"vllm", "vllm-unconstructed"}


def read_flags(table_path: Path) -> dict[str, set[str]]:
    """Maps each model type of the table to its flags."""
    flags: dict[str, set[str]] = {}
    for line in table_path.read_text().splitlines():
        key, *values = line.split(" ")
        if key == "type":
            block_flags: set[str] = set()
            flags |= dict.fromkeys(values, block_flags)
        elif key == "flags":
            block_flags.update(values)
    del flags[MISTRAL_NATIVE]
    return flags


def draw_sample(model_types: list[str], sample_size: int, seed: int) -> set[str]:
    # Sorting by hash keeps the sample stable when types are added.
    hashes = {name: hashlib.sha256(f"{seed} {name}".encode()).digest() for name in model_types}
    return set(sorted(model_types, key=hashes.__getitem__)[:sample_size])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("model_types", nargs="*", help="use these instead of a sample")
    parser.add_argument("--sample", type=int, default=8, help="number of types for each loader")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_intermixed_args()
    flags = read_flags(arguments.table)
    if unknown := sorted(set(arguments.model_types) - set(flags)):
        parser.error(f"{arguments.table} has no model type {', '.join(unknown)}")

    def sample_types(flag: str) -> set[str]:
        candidates = [name for name in flags if flag in flags[name]]
        return draw_sample(candidates, arguments.sample, arguments.seed)

    selected = set(arguments.model_types) or sample_types("transformers") | sample_types("vllm")
    selected |= {VLLM_STACK_EQUIVALENTS.get(name, name) for name in selected}
    selected.add("mistral")  # The entry MISTRAL_NATIVE is derived from its architectures.
    print(*sorted(name for name in selected if "transformers" in flags[name]))
    print(*sorted(name for name in selected if flags[name] & VLLM_FLAGS))


if __name__ == "__main__":
    main()
