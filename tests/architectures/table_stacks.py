"""Chooses the layout in which each stack of experts is quantized."""

from collections.abc import Iterator

from .table_overrides import STACK_FORMS, get_family
from .table_records import Facts, get_experts_name

STANDARD_PROJECTIONS = ("gate_proj", "up_proj", "down_proj")
# The indexes, in STANDARD_PROJECTIONS, of what a stack with each last component contains.
STACK_CONTENTS = {
    "gate_up_proj": (0, 1),
    "input_linear": (0, 1),
    "gate_proj": (0,),
    "up_proj": (1,),
    "down_proj": (2,),
    "output_linear": (2,),
}


def get_suffix(pattern: str, has_weight_suffix: bool) -> str:
    """Returns a stack's tensor name, relative to the parent of its experts."""
    parent = get_experts_name(pattern).removesuffix("experts")
    return pattern.removeprefix(parent) + (".weight" if has_weight_suffix else "")


def find_merged_projections(modules: dict[str, Facts]) -> tuple[str, ...] | None:
    """Returns the names of the gate, up and down projections that transformers merges."""
    leaves = {
        pattern.rpartition(".")[2]
        for pattern, fact in modules.items()
        if fact["kind"] == "expert-stack" and "MergeModulelist" in fact.get("operations", ())
    }
    if not leaves:
        return None
    return ("w1", "w3", "w2") if "w1" in leaves else STANDARD_PROJECTIONS


def vllm_loads_split(vllm_modules: list[tuple[str, Facts]]) -> bool:
    return any(
        fact.get("stacked") and set(fact["expert_layouts"].get("split", {}).values()) == {"ok"}
        for _, fact in vllm_modules
        if "expert_layouts" in fact
    )


def list_stacks(
    modules: dict[str, Facts], vllm_modules: list[tuple[str, Facts]]
) -> Iterator[tuple[str, str]]:
    """Yields the last component and the suffix of each stack."""
    for pattern, fact in modules.items():
        if fact["kind"] == "expert-stack" and fact["stack"]["layout"] == "stacked":
            yield pattern.rpartition(".")[2], get_suffix(pattern, not fact.get("no_weight_suffix"))
    for pattern, fact in vllm_modules:
        if not modules and fact.get("stacked") and "lookup" in fact:
            yield pattern.rpartition(".")[2], get_suffix(pattern, "experts" not in pattern)


def format_stack_lines(
    model_type: str,
    modules: dict[str, Facts],
    vllm_modules: list[tuple[str, Facts]],
    loads_split: bool,
) -> list[str]:
    merged_projections = find_merged_projections(modules)
    form, is_transposed = STACK_FORMS.get(get_family(model_type), ("", False))
    form = form or ("split" if merged_projections or loads_split else "unconverted")
    saved = {pattern: fact for pattern, fact in modules.items() if fact["form"] == "saved"}
    saved_suffixes = {suffix for _, suffix in list_stacks(saved, vllm_modules)}
    lines = set()
    for leaf, suffix in list_stacks(modules, vllm_modules):
        stack_form = form if leaf in STACK_CONTENTS else "unconverted"
        projections = [leaf]
        if stack_form in ("split", "stay-stacked"):
            names = merged_projections or STANDARD_PROJECTIONS
            projections = [names[index] for index in STACK_CONTENTS[leaf]]
        # Without a converter, loaders read unquantized experts only in the saved stacks.
        restacks = stack_form in ("split", "stay-stacked") and suffix in saved_suffixes
        flags = ["transposed"] * is_transposed + ["restack"] * (restacks and not merged_projections)
        lines.add(" ".join(["stack", suffix, ",".join(projections), stack_form, *flags]))
    return sorted(lines)
