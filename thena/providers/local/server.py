"""The child process that is llama.cpp's server. As a script it imports no thena, to stay small.

It reads `[file, context, key]` from stdin, prints what it serves, and ends when stdin closes.
"""

import json
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

import xllamacpp  # type: ignore[import-untyped]


def check_memory(size: int) -> None:
    """Refuse weights of `size` bytes that could only be run by reading the disk for each token."""
    memory = sum(device["memory_total"] for device in xllamacpp.get_device_info())
    with suppress(OSError, ValueError):  # A container's limit.
        memory = min(memory, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    if size > memory:
        raise MemoryError(
            f"it is too large for memory: it needs {size / 1e9:.1f} GB of {memory / 1e9:.1f} GB"
        )


def _parameters(file: str, context: int, key: str) -> Any:
    parameters = xllamacpp.CommonParams()
    parameters.model.path, parameters.n_ctx = file, context
    parameters.hostnames, parameters.port, parameters.api_keys = ["127.0.0.1"], 0, [key]
    parameters.ui = parameters.endpoint_slots = parameters.warmup = False
    parameters.prefill_assistant = False
    parameters.verbosity = 1  # Errors.
    parameters.cache_ram_mib = 0  # Or it keeps up to 8 GB of past prompts.
    parameters.sse_ping_interval = -1  # A ping would hide that the model is silent.
    parameters.n_batch = parameters.n_ubatch = 128  # A cancelled call stops between batches.
    parameters.sampling.top_k, parameters.sampling.top_p, parameters.sampling.min_p = 0, 1, 0
    # More threads than idle cores make generation many times slower.
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    threads = int(os.environ.get("LLAMA_ARG_THREADS") or min(max(cores // 2, 1), 8))
    parameters.cpuparams.n_threads = parameters.cpuparams_batch.n_threads = threads
    return parameters


def _facts(url: str, key: str) -> dict[str, Any]:
    def get(path: str) -> Any:
        request = Request(url + path, headers={"Authorization": f"Bearer {key}"})
        with build_opener(ProxyHandler({})).open(request) as response:
            return json.load(response)

    can = get("/props")["chat_template_caps"]
    return {
        "url": url,
        "longest_context": get("/v1/models")["data"][0]["meta"]["n_ctx_train"],
        "has_tool_template": can["supports_tools"] and can["supports_tool_calls"],
    }


def _serve() -> None:
    file, context, key = json.loads(sys.stdin.buffer.readline())
    with suppress(OSError):  # When memory runs out, Linux should end this process first.
        Path("/proc/self/oom_score_adj").write_text("1000")
    server = xllamacpp.Server(_parameters(file, context, key))
    print(json.dumps(_facts(server.listening_address, key)), flush=True)
    sys.stdin.buffer.read()
    os._exit(0)  # The server's destructor would wait for the reply in progress.


if __name__ == "__main__":
    try:
        _serve()
    except Exception as error:
        sys.exit(f"{type(error).__name__}: {error}")
