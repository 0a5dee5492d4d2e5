import hashlib
from collections.abc import Iterator
from pathlib import Path

import pytest

from vllm_client import ProbeClient, start_probe


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--sample", type=int, help="run the required tests and this many others that are not slow"
    )
    parser.addoption("--seed", type=int, default=0, help="seed of --sample")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    sample_size, seed = config.getoption("sample"), config.getoption("seed")
    if sample_size is None:
        return
    required = {item for item in items if item.get_closest_marker("required")}
    candidates = [
        item for item in items if item not in required and not item.get_closest_marker("slow")
    ]
    # Sorting by hash keeps the sample stable when tests are added.
    candidates.sort(key=lambda item: hashlib.sha256(f"{seed} {item.nodeid}".encode()).digest())
    selected = required.union(candidates[:sample_size])
    config.hook.pytest_deselected(items=[item for item in items if item not in selected])
    items[:] = [item for item in items if item in selected]


@pytest.fixture(scope="session")
def tiny_model_root(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """The parent directory for save_tiny_model, shared by all tests."""
    return tmp_path_factory.mktemp("tiny")


@pytest.fixture(scope="module")
def query_vllm() -> Iterator[ProbeClient]:
    with start_probe() as send_request:
        yield send_request
