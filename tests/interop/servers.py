"""Starts and queries OpenAI-compatible servers on the loopback interface."""

import json
import os
import signal
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import psutil

LOOPBACK_ADDRESS = "127.0.0.1"
STARTUP_TIMEOUT_SECONDS = 900
REQUEST_TIMEOUT_SECONDS = 300
SHUTDOWN_TIMEOUT_SECONDS = 60


def find_free_port() -> int:
    with socket.create_server((LOOPBACK_ADDRESS, 0)) as listener:
        return int(listener.getsockname()[1])


@contextmanager
def start_server(
    command: list[str], environment: dict[str, str] | None = None
) -> Iterator[subprocess.Popen[bytes]]:
    """Starts command, and on exit stops whatever a failed test left running."""
    with subprocess.Popen(command, env=environment, start_new_session=True) as server:
        try:
            yield server
        finally:
            server.terminate()
            with suppress(subprocess.TimeoutExpired):
                server.wait(SHUTDOWN_TIMEOUT_SECONDS)
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)


def request_json(port: int, path: str, body: dict[str, Any] | None = None) -> Any:
    """Sends a POST request if body is given, otherwise a GET request."""
    with closing(HTTPConnection(LOOPBACK_ADDRESS, port, REQUEST_TIMEOUT_SECONDS)) as connection:
        if body is None:
            connection.request("GET", path)
        else:
            connection.request("POST", path, json.dumps(body), {"Content-Type": "application/json"})
        response = connection.getresponse()
        content = response.read()
    assert response.status == 200, content
    return json.loads(content)


def wait_until_ready(server: subprocess.Popen[bytes], port: int) -> None:
    """Polls /health until the server has loaded its model."""
    deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        assert server.poll() is None, f"qfs run exited with code {server.returncode} during startup"
        connection = HTTPConnection(LOOPBACK_ADDRESS, port, REQUEST_TIMEOUT_SECONDS)
        with closing(connection), suppress(ConnectionError, TimeoutError):
            connection.request("GET", "/health")
            if connection.getresponse().status == 200:
                return
        time.sleep(0.25)
    raise TimeoutError(f"no server was ready on port {port} after {STARTUP_TIMEOUT_SECONDS} s")


def list_qfs_mountpoints() -> list[Path]:
    mounts = psutil.disk_partitions(all=True)
    return [Path(mount.mountpoint) for mount in mounts if mount.fstype == "fuse.qfs"]
