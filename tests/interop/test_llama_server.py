"""End-to-end test of `qfs run hf://... --view gguf-q4_k_m -- llama-server -m {}`."""

from pathlib import Path

import pytest
from transformers import AutoTokenizer

from llama_cpp_cli import SLOW_SIZES, SMALLEST_SIZE, SMOLLM_REPOSITORIES
from servers import (
    LOOPBACK_ADDRESS,
    SHUTDOWN_TIMEOUT_SECONDS,
    find_free_port,
    list_qfs_mountpoints,
    request_json,
    start_server,
    wait_until_ready,
)

# The 360M model, unquantized too, often declines the same request as a question.
MESSAGES = [{"role": "user", "content": "Name the capital of France."}]


@pytest.mark.parametrize(
    "size", [pytest.param(SMALLEST_SIZE, marks=pytest.mark.required), *SLOW_SIZES]
)
def test_run_serves_chat_completion_from_mount(size: str) -> None:
    repository, port = SMOLLM_REPOSITORIES[size], find_free_port()
    command = ["qfs", "run", f"hf://{repository}", "--view", "gguf-q4_k_m", "--"]
    command += ["llama-server", "-m", "{}", "--host", LOOPBACK_ADDRESS, "--port", str(port)]
    command += ["--ctx-size", "512", "--parallel", "1"]
    with start_server(command) as server:
        wait_until_ready(server, port)
        model_path = Path(request_json(port, "/props")["model_path"])
        assert model_path.name.endswith("-Q4_K_M.gguf")
        (mountpoint,) = filter(model_path.is_relative_to, list_qfs_mountpoints())

        prompt = request_json(port, "/apply-template", {"messages": MESSAGES})["prompt"]
        assert prompt == AutoTokenizer.from_pretrained(repository).apply_chat_template(
            MESSAGES, tokenize=False, add_generation_prompt=True
        )

        body = {"messages": MESSAGES, "temperature": 0, "max_tokens": 64}
        (choice,) = request_json(port, "/v1/chat/completions", body)["choices"]
        print(f"\nchat response: {choice['message']['content']!r}")
        assert "Paris" in choice["message"]["content"]
        assert choice["finish_reason"] == "stop"  # llama.cpp recognized the end-of-turn token.

        server.terminate()
        assert server.wait(SHUTDOWN_TIMEOUT_SECONDS) == 0
        assert mountpoint not in list_qfs_mountpoints()
