"""Runs each job in a forked process, so that imports are shared and crashes are isolated."""

import contextlib
import io
import multiprocessing
import time
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection, wait
from typing import Any

# (result, None), or (None, message) after an exception, a crash or a timeout.
Outcome = tuple[Any, str | None]


def describe_error(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())}"[:300]


def send_result(sender: Connection, job: Callable[[], Any]) -> None:
    try:
        with contextlib.redirect_stderr(io.StringIO()):  # Progress bars that have no switch.
            result = job()
        sender.send((result, None))
    except Exception as error:
        sender.send((None, describe_error(error)))


def receive_outcome(receiver: Connection, process: Any, timeout_seconds: float) -> Outcome:
    try:
        if not receiver.poll():
            return None, f"timeout after {timeout_seconds} seconds"
        return receiver.recv()
    except EOFError:
        process.join()
        return None, f"process exited with code {process.exitcode}"
    finally:
        process.kill()
        process.join()
        receiver.close()


def run_jobs(
    jobs: dict[str, Callable[[], Any]],
    timeout_seconds: float,
    process_count: int = 1,
    start_method: str = "fork",
) -> Iterator[tuple[str, Outcome]]:
    """Yields the key and the outcome of each job, in order of completion."""
    context: Any = multiprocessing.get_context(start_method)
    pending = list(jobs)
    running: dict[Connection, tuple[str, Any, float]] = {}
    while pending or running:
        while pending and len(running) < process_count:
            key = pending.pop(0)
            receiver, sender = context.Pipe(duplex=False)
            process = context.Process(target=send_result, args=(sender, jobs[key]), daemon=True)
            process.start()
            sender.close()
            running[receiver] = key, process, time.monotonic() + timeout_seconds
        first_deadline = min(deadline for _, _, deadline in running.values())
        ready = wait(list(running), max(first_deadline - time.monotonic(), 0))
        for receiver, (key, process, deadline) in list(running.items()):
            if receiver in ready or deadline <= time.monotonic():
                del running[receiver]
                yield key, receive_outcome(receiver, process, timeout_seconds)


def run_forked(job: Callable[[], Any], timeout_seconds: float) -> Outcome:
    return dict(run_jobs({"": job}, timeout_seconds))[""]
