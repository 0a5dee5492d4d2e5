"""Writes the observations of each model type to a cache directory, for generate_facts.py."""

import argparse
import functools
import gc
import json
from pathlib import Path

from .forking import run_forked
from .model_classes import get_class_names, preload_modules
from .survey import survey_model_type

TIMEOUT_SECONDS = 120


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cache_directory", type=Path)
    parser.add_argument("model_types", nargs="*", help="rebuild these; default: all not cached")
    arguments = parser.parse_args()
    arguments.cache_directory.mkdir(parents=True, exist_ok=True)
    preload_modules()
    gc.freeze()
    for model_type in arguments.model_types or get_class_names():
        path = arguments.cache_directory / f"{model_type}.json"
        if arguments.model_types or not path.exists():
            job = functools.partial(survey_model_type, model_type)
            survey, error = run_forked(job, TIMEOUT_SECONDS)
            path.write_text(json.dumps(survey or {"builds": [], "errors": {"survey": error}}))


if __name__ == "__main__":
    main()
