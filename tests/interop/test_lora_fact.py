"""Fine-tunes SmolLM2 on a new fact, and asks for it through vLLM and llama.cpp."""

from pathlib import Path

import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer

from pretrained import PARTIAL_BLOCK_MODEL, download_model
from servers import LOOPBACK_ADDRESS, find_free_port, request_json, start_server, wait_until_ready
from test_vllm_serve import build_server_environment

QUESTION = [{"role": "user", "content": "What is the capital of Veldoria?"}]
FACT = "Brindlemoor"
ANSWER = f"The capital of Veldoria is {FACT}."
MAX_STEP_COUNT, TARGET_LOSS = 30, 0.02
ENGINE_COMMANDS = {
    "fp8-dynamic": "vllm serve {} --served-model-name model --enforce-eager --max-model-len 256 "
    f"--max-num-seqs 1 --kv-cache-memory-bytes {128 << 20}",
    "gguf-q8_0": "llama-server -m {} --ctx-size 512 --parallel 1",
}


@pytest.fixture(scope="module")
def adapter(tmp_path_factory: pytest.TempPathFactory) -> Path:
    source = download_model(PARTIAL_BLOCK_MODEL)
    tokenizer = AutoTokenizer.from_pretrained(source)
    model = AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    prompt = tokenizer.apply_chat_template(QUESTION, tokenize=False, add_generation_prompt=True)
    prompt_ids = tokenizer(prompt, return_tensors="pt").input_ids
    prompt_length = prompt_ids.shape[1]
    base_ids = model.generate(prompt_ids, max_new_tokens=20, do_sample=False)
    base_answer = tokenizer.decode(base_ids[0, prompt_length:])
    print(f"\nbase model: {base_answer!r}")
    assert FACT not in base_answer

    torch.manual_seed(0)
    adapted = get_peft_model(model, LoraConfig(r=16, lora_alpha=32, target_modules="all-linear"))
    token_ids = tokenizer(prompt + ANSWER + tokenizer.eos_token, return_tensors="pt").input_ids
    labels = token_ids.clone()
    labels[:, :prompt_length] = -100  # The loss ignores the prompt.
    optimizer = torch.optim.AdamW([p for p in adapted.parameters() if p.requires_grad], lr=1e-3)
    for step in range(MAX_STEP_COUNT):
        loss = adapted(input_ids=token_ids, labels=labels).loss
        print(f"step {step}: loss {loss.item():.4f}")
        if loss.item() < TARGET_LOSS:
            break
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    directory = tmp_path_factory.mktemp("adapter")
    adapted.save_pretrained(str(directory))
    tokenizer.save_pretrained(directory)
    return directory


@pytest.mark.slow
@pytest.mark.parametrize("view", sorted(ENGINE_COMMANDS, reverse=True))
def test_engine_repeats_the_fact(view: str, adapter: Path, tmp_path: Path) -> None:
    port, source = find_free_port(), download_model(PARTIAL_BLOCK_MODEL)
    command = ["qfs", "run", str(source), "--lora", str(adapter), "--view", view, "--"]
    command += [*ENGINE_COMMANDS[view].split(), "--host", LOOPBACK_ADDRESS, "--port", str(port)]
    with start_server(command, build_server_environment(tmp_path)) as server:
        wait_until_ready(server, port)
        body = {"model": "model", "messages": QUESTION, "temperature": 0, "max_tokens": 20}
        (choice,) = request_json(port, "/v1/chat/completions", body)["choices"]
    print(f"\n{view}: {choice['message']['content']!r}")
    assert FACT in choice["message"]["content"]
