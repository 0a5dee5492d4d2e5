"""Sends requests to vllm_probe.py, which runs in vLLM's environment."""

import json
import os
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from vllm_settings import VLLM_ENVIRONMENT

ProbeClient = Callable[..., dict[str, Any]]

PROBE_ENVIRONMENT = VLLM_ENVIRONMENT | {"VLLM_ENABLE_V1_MULTIPROCESSING": "0"}


@contextmanager
def start_probe() -> Iterator[ProbeClient]:
    command = [os.environ["QFS_VLLM_PYTHON"], str(Path(__file__).parent / "vllm_probe.py")]
    pipe = subprocess.PIPE
    with subprocess.Popen(
        command, stdin=pipe, stdout=pipe, text=True, env=os.environ | PROBE_ENVIRONMENT
    ) as process:

        def send_request(**request: str | Path) -> dict[str, Any]:
            assert process.stdin
            assert process.stdout
            print(json.dumps(request, default=str), file=process.stdin, flush=True)
            return dict(json.loads(process.stdout.readline()))

        yield send_request
