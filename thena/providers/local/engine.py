"""One model's child processes, driven from a thread of their own so that any loop can call."""

import asyncio
import os
import re
import secrets
import sys
from asyncio.subprocess import PIPE, Process
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from threading import Lock, Thread
from typing import Any

from msgspec import json
from msgspec.structs import replace

from thena.errors import ContextOverflowError, ProviderError, missing_extra
from thena.providers.base import NO_SAMPLING, ChatRequest, Reply
from thena.providers.http.faults import Fault, mentions
from thena.providers.http.post import post_json
from thena.providers.openai.chat import OpenAIChat
from thena.providers.text_tools.grammar import GRAMMAR

# llama.cpp takes a context's memory at once, and a model's longest can outweigh the model.
_FIRST_CONTEXT = 8192

_PACKAGES = ("xllamacpp", "gguf", "huggingface_hub", "filelock")
_SERVER = (str(Path(__file__).with_name("server.py")),)
_WEIGHTS = ("-m", "thena.providers.local.weights")
_NO_MEMORY = ("alloc", "out of memory", "memoryerror", "too large for memory")
_KILLED = -9
_LOG_BYTES = 4096

_engines: dict[tuple[str, int], "Engine"] = {}
_engines_lock = Lock()


def engine_of(model: str) -> "Engine":
    """The model's one engine. A forked process gets its own, since it inherits no thread."""
    key = model, os.getpid()
    with _engines_lock:
        if key not in _engines:
            if not all(map(find_spec, _PACKAGES)):
                raise missing_extra("Local", "local")
            _engines[key] = Engine(model)
        return _engines[key]


@dataclass(frozen=True)
class _Server:
    process: Process
    log: asyncio.Task[str]
    url: str
    key: str
    context: int
    longest_context: int
    has_tool_template: bool


class Engine:
    """Starts llama.cpp when it is needed, and gives it one call at a time. Await it on `loop`."""

    def __init__(self, model: str) -> None:
        self._model, self._place = model, f"Local({model!r})"
        self._file: str | None = None
        self._server: _Server | None = None
        self._starting: asyncio.Task[_Server] | None = None
        self._turn = asyncio.Lock()
        self.loop = asyncio.new_event_loop()
        # A daemon, so that a download does not hold up the interpreter's exit.
        Thread(target=self.loop.run_forever, name="thena-local", daemon=True).start()

    async def has_tool_template(self) -> bool:
        """Whether the model's chat template shows it tools and their calls."""
        return (self._server or await self._running()).has_tool_template

    async def chat(self, request: ChatRequest, timeout: float | None) -> Reply:
        """The reply. Loading the model, and answering the calls ahead, do not count as silence."""
        async with self._turn:
            server = await self._running()
            needed = await self._context_for(request, server, timeout)
            if needed > server.context:
                server = await self._running(needed)
            request, extra = _for_llama_cpp(request)
            client = OpenAIChat(
                "local", server.url, server.key, retry=False, timeout=timeout, extra_body=extra
            )
            try:
                return await client.chat(request)
            except ProviderError as error:
                raise await self._explained(error, server) from None

    async def _context_for(
        self, request: ChatRequest, server: _Server, timeout: float | None
    ) -> int:
        """A context that holds the prompt and its reply, as far as the model has one."""
        messages = request.messages
        texts = [f"{tool.description} {tool.schema}" for tool in request.tools]
        texts += [str(call.arguments) for message in messages for call in message.tool_calls]
        texts += [message.content for message in messages]
        try:
            counted, _ = await post_json(
                f"{server.url}/tokenize",
                {"content": "\n".join(texts), "parse_special": True},
                headers={"Authorization": f"Bearer {server.key}"},
                retry=False,
                timeout=timeout,
            )
        except ProviderError as error:
            raise await self._explained(error, server) from None
        count = len(counted["tokens"])
        if count > server.longest_context:
            raise ContextOverflowError(
                f"{self._place} has a context of {server.longest_context} tokens, and the prompt "
                f"has about {count}. Send less (see context_window)."
            )
        markup = 512 + 32 * (len(texts) + len(request.tools)) + count // 8
        thoughts = sum(len(message.reasoning) for message in messages) // 2
        needed = count + markup + thoughts + (request.sampling.max_tokens or 0)
        return min(2 ** (needed - 1).bit_length(), server.longest_context)

    async def _running(self, context: int = 0) -> _Server:
        """A live server with that much context. A start goes on though its caller is cancelled."""
        while True:
            if self._starting is None or self._starting.done():
                server = self._server
                if server and server.process.returncode is None and server.context >= context:
                    return server
                self._starting = asyncio.create_task(self._start(context or _FIRST_CONTEXT))
                self._starting.add_done_callback(asyncio.Task.exception)
            server = await asyncio.shield(self._starting)
            if server.context >= context:
                return server

    async def _start(self, context: int) -> _Server:
        if old := self._server:
            await _ended(old.process)
        if self._file is None or not Path(self._file).exists():
            process = await _child(*_WEIGHTS, self._model, stderr=None)  # For its progress bars.
            found = await _answer(process)
            await _ended(process)
            if "file" not in found:
                raise self._failure("can't be loaded", found.get("error", ""), process)
            self._file = found["file"]
        key, process = secrets.token_hex(24), await _child(*_SERVER, stderr=PIPE)
        log = asyncio.create_task(_last_words(process))
        assert process.stdin
        # Not as arguments, which every user of the machine can read.
        process.stdin.write(json.encode([self._file, context, key]) + b"\n")
        if not (facts := await _answer(process)):
            words = await log
            await _ended(process)
            raise self._failure("can't be loaded", words, process)
        self._server = _Server(process, log, key=key, context=context, **facts)
        return self._server

    async def _explained(self, error: ProviderError, server: _Server) -> ProviderError:
        """The error under the model's name, or the engine's death if that was the cause."""
        if error.transient:
            with suppress(TimeoutError):
                await asyncio.wait_for(server.process.wait(), 0.5)
                return self._failure("stopped", await server.log, server.process)
        said = re.sub(rf"\A.*?{re.escape(server.url)}\S*", "", str(error))
        return type(error)(self._place + said, status=error.status, transient=error.transient)

    def _failure(self, what: str, words: str, process: Process) -> ProviderError:
        fix = ""
        if process.returncode == _KILLED:
            words, fix = "its engine was killed", "The model may be too large for memory."
        elif mentions(words, _NO_MEMORY):
            fix = "There is not enough memory. Use a smaller model, or a more quantised GGUF file."
        words = words or f"its engine ended with status {process.returncode}"
        return Fault(what, words, fix=fix).error(self._place, (), 1)


def _for_llama_cpp(request: ChatRequest) -> tuple[ChatRequest, dict[str, Any]]:
    """The request without its sampling and its grammar, and those as llama.cpp's own fields."""
    fields = {**vars(request.sampling), "num_ctx": None, "tool_choice": None}
    fields["return_progress"] = True  # Reading a long prompt is no silence.
    if level := fields.pop("reasoning"):
        fields["reasoning_effort"] = level
        fields["chat_template_kwargs"] = {"enable_thinking": level != "none"}
    if grammar := (request.output_schema or {}).get(GRAMMAR):
        fields["grammar"], request = grammar, replace(request, output_schema=None)
    # The app's session belongs to another loop, and might send the key to a proxy.
    return replace(request, sampling=NO_SAMPLING, session=None), fields


async def _child(*arguments: str, stderr: int | None) -> Process:
    """A Python with this one's packages. It ends when its stdin closes, and not on Ctrl-C."""
    return await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", *arguments),
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
        stdin=PIPE,
        stdout=PIPE,
        stderr=stderr,
        start_new_session=True,
    )


async def _answer(process: Process) -> dict[str, Any]:
    """The line of JSON that a child prints, or nothing if it ends first."""
    assert process.stdout
    async for line in process.stdout:
        if line.startswith(b"{"):
            return json.decode(line, type=dict[str, Any])
    return {}


async def _last_words(process: Process) -> str:
    """Drain the engine's log, and at its end give the lines that say what went wrong."""
    assert process.stderr
    tail = b""
    while piece := await process.stderr.read(_LOG_BYTES):
        tail = (tail + piece)[-_LOG_BYTES:]
    lines = tail.decode(errors="replace").splitlines()
    causes = (re.sub(r"\A[\d.]+ [A-Z] +(\w+: )?", "", line).strip() for line in lines)
    return "; ".join(list(dict.fromkeys(filter(None, causes)))[:3])


async def _ended(process: Process) -> None:
    assert process.stdin
    process.stdin.close()
    try:
        await asyncio.wait_for(process.wait(), 5)
    except TimeoutError:  # A fork of this process holds the pipe open.
        process.terminate()
        await process.wait()
