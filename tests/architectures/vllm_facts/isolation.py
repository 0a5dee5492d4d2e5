"""Runs a function in a forked process, so that models share imports and no other state."""

import gc
import json
import os
import re
import signal
import tempfile
import traceback
from collections.abc import Callable
from typing import Any

TIMEOUT_SECONDS = 600


def describe_error(error: BaseException) -> str:
    """Returns one line that is the same in every run: no addresses and no temporary paths."""
    if os.environ.get("QFS_TRACEBACKS"):
        traceback.print_exception(error)
    message = " ".join(str(error).split())
    message = re.sub(re.escape(tempfile.gettempdir()) + r"/[\w./-]+|0x[0-9a-f]+", "...", message)
    message = re.split(r"\{'|\. The available parameters", message)[0]  # Sets have no fixed order.
    return f"{type(error).__name__}: {message[:200]}"


def run_forked(function: Callable[..., dict[str, Any]], *arguments: Any) -> dict[str, Any]:
    """Returns function's result, or {"error": ...} if it raises, crashes or times out."""
    read_descriptor, write_descriptor = os.pipe()
    process_id = os.fork()
    if process_id == 0:
        try:
            gc.disable()  # A collection would copy every page of the parent.
            signal.alarm(TIMEOUT_SECONDS)
            os.dup2(2, 1)  # vLLM logs to standard output.
            try:
                result = function(*arguments)
            except Exception as error:
                result = {"error": describe_error(error)}
            with os.fdopen(write_descriptor, "w") as pipe:
                json.dump(result, pipe)
        finally:
            os._exit(0)
    os.close(write_descriptor)
    with os.fdopen(read_descriptor) as pipe:
        output = pipe.read()
    _, wait_status = os.waitpid(process_id, 0)
    return json.loads(output) if output else {"error": f"process ended: wait status {wait_status}"}
