"""Formats the records of one model type. docs/model-types.md describes the syntax."""

from .table_records import Record


def format_rewrite(pattern: str, name: str) -> str:
    """Returns "N>PREFIX": name is pattern with its first N components replaced by PREFIX."""
    stored, loaded = pattern.split("."), name.split(".")
    # A name that starts with a dot needs a component after it in the prefix.
    while stored and loaded and stored[-1] == loaded[-1] and loaded[:-1] != [""]:
        del stored[-1], loaded[-1]
    # An index that the stored name does not supply can have any value.
    surplus_count = sum(part in "#$*" for part in loaded if part) - stored.count("#")
    for index in reversed(range(len(loaded))):
        if loaded[index] == "#" and surplus_count > 0:
            loaded[index], surplus_count = "*", surplus_count - 1
    return f"{len(stored)}>{'.'.join(loaded)}"


def format_record(pattern: str, record: Record) -> str:
    fields = ["module", pattern, record.role, *sorted(record.traits)]
    for key, names in [("transformers", record.transformers_names), ("vllm", record.vllm_names)]:
        if rewrites := sorted({format_rewrite(pattern, name) for name in names - {pattern}}):
            fields.append(f"{key}={','.join(rewrites)}")
    return " ".join(fields + [f"{key}={value}" for key, value in sorted(record.attributes.items())])


def merge_prefix_variants(records: dict[str, Record], prefixes: list[str]) -> None:
    """Keeps one of the records that differ only in a base model prefix. qfs tries each prefix."""
    for pattern in sorted(records):
        variants = [f"{prefix}.{pattern}" for prefix in prefixes]
        variants = [variant for variant in variants if variant in records]
        if pattern not in records or not variants:
            continue
        duplicates = [pattern, *variants[1:]]
        if all(records[name].role in (records[variants[0]].role, "auto") for name in duplicates):
            for name in duplicates:
                records[variants[0]].merge(records.pop(name))
                # transformers renames skip list entries, which can corrupt a loaded name.
                if records[variants[0]].transformers_names:
                    records[variants[0]].transformers_names.add(name)


def drop_ambiguous_tower_names(records: dict[str, Record]) -> None:
    """Ignores a class that builds only a tower, under the names of the language model."""
    model_names = {
        name
        for record in records.values()
        if record.role != "tower"
        for name in record.transformers_names
    }
    for record in records.values():
        if record.role == "tower":
            record.transformers_names -= model_names


def list_tower_roots(records: dict[str, Record]) -> list[str]:
    """Returns the shortest loaded prefixes under which every module belongs to a tower."""
    other_prefixes = {
        name[:end]
        for pattern, record in records.items()
        if record.role not in ("tower", "auto")
        for name in {pattern, *record.transformers_names}
        for end, character in enumerate(name + ".")
        if character == "."
    }
    roots = set()
    for record in records.values():
        for name in record.transformers_names if record.role == "tower" else ():
            prefixes = (name[:end] for end, character in enumerate(name) if character == ".")
            roots.add(next((prefix for prefix in prefixes if prefix not in other_prefixes), "#"))
    return sorted(root for root in roots if "#" not in root)
