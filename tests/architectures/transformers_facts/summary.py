"""Summarizes the JSON lines of the sweep."""

import argparse
import json
import sys
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

Result = dict[str, Any]

VERDICTS = [
    "right",
    "source-incomplete",
    "loader-raised",
    "qfs-rejected",
    "silently-wrong",
    "mispredicted",
    "harness-error",
]
FAILURES = ["silently-wrong", "mispredicted", "harness-error"]
MIN_SHARE_CONVERTED = 0.8


def read_results(path: Path) -> list[Result]:
    return [json.loads(line) for line in path.read_text().splitlines()]


def has_passed(results: list[Result]) -> bool:
    """A sweep in which nothing is right has checked nothing, so it fails too."""
    verdicts = {result["verdict"] for result in results}
    return verdicts.isdisjoint(FAILURES) and not verdicts.isdisjoint(["right", "built"])


def list_right_causal_lms(results: list[Result]) -> list[str]:
    """Returns the types that are right in fp8-dynamic without --keep, under every class."""
    cases = defaultdict(list)
    for result in results:
        if result["is_causal_lm"] and result.get("view") == "fp8-dynamic" and not result["keep"]:
            share: float = result.get("share_converted", 0)
            share = result.get("share_eligible_converted", share)
            is_right = result["verdict"] == "right" and share >= MIN_SHARE_CONVERTED
            cases[result["model_type"]].append(is_right)
    return sorted(name for name, outcomes in cases.items() if all(outcomes))


def format_summary(results: list[Result]) -> str:
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    types_by_verdict = defaultdict(set)
    for result in results:
        types_by_verdict[result["verdict"]].add(result["model_type"])
        if result["verdict"] in VERDICTS:
            counts[result.get("view", "-")][result["verdict"]] += 1
    rows: list[list[Any]] = [["view", *VERDICTS]]
    rows += [[view, *(count[verdict] for verdict in VERDICTS)] for view, count in counts.items()]
    lines = [f"{view:<14}" + "".join(f"{cell:>18}" for cell in cells) for view, *cells in rows]
    all_types = {result["model_type"] for result in results}
    built = all_types - types_by_verdict["not-built"]
    causal_lms = built & {result["model_type"] for result in results if result["is_causal_lm"]}
    lines += [
        f"model types built: {len(built)} of {len(all_types)}",
        f"causal LMs right in fp8-dynamic with at least {MIN_SHARE_CONVERTED:.0%} converted: "
        f"{len(list_right_causal_lms(results))} of {len(causal_lms)}",
    ]
    for verdict in FAILURES:
        if names := sorted(types_by_verdict[verdict]):
            lines.append(f"{verdict} ({len(names)} types): {' '.join(names)}")
    return "\n".join(lines)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="+", type=Path)
    results = [result for path in parser.parse_args().paths for result in read_results(path)]
    print(format_summary(results))
    return 0 if has_passed(results) else 1


if __name__ == "__main__":
    sys.exit(main())
