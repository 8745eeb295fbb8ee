"""Runs the Python blocks of a Markdown page, with a stand-in for every model and no network."""

import ast
import asyncio
import inspect
import json
import re
import socket
import sys
import textwrap
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from tests.stand_in import embedding
from thena import (
    Anthropic,
    Local,
    Ollama,
    OpenAIChat,
    OpenAIResponses,
    Reply,
    ToolCall,
    Usage,
    wording,
)

FENCE = re.compile(r"^( *)(`{3,})(\w*)([^\n]*)\n(.*?)^\1\2$", re.MULTILINE | re.DOTALL)
EXAMPLES = {"string": "example", "integer": 1, "number": 1.0, "boolean": True, "null": None}


class Block(NamedTuple):
    language: str
    title: str | None
    line: int
    text: str


def blocks(markdown):
    for fence in FENCE.finditer(markdown):
        title = re.search(r'title="([^"]+)"', fence[4])
        line = markdown.count("\n", 0, fence.start(5))
        yield Block(fence[3], title and title[1], line, textwrap.dedent(fence[5]))


def run_page(page, monkeypatch):
    """Run the page's blocks in order, in one namespace, in the working directory.

    A block that has a title is first written out as that file, for another to read or import.
    """
    found = list(blocks(page.read_text(encoding="utf-8")))
    for block in found:
        if block.title:
            file = Path(block.title)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(block.text, encoding="utf-8")
            if block.language == "python":
                # This forgets a module of that name now, and the page's own after the test.
                monkeypatch.setitem(sys.modules, file.stem, None)
                del sys.modules[file.stem]
    monkeypatch.syspath_prepend(Path.cwd())
    module = ModuleType("manual_page")
    monkeypatch.setitem(sys.modules, module.__name__, module)  # Type hints are resolved through it.
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        for block in found:
            if block.language == "python":
                source = "\n" * block.line + block.text  # So a traceback shows the page's lines.
                code = compile(source, page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
                if inspect.iscoroutine(outcome := eval(code, vars(module))):
                    runner.run(outcome)


def stand_in_for_models(monkeypatch):
    for provider in (Anthropic, Local, Ollama, OpenAIChat, OpenAIResponses):
        monkeypatch.setattr(provider, "chat", _chat)
    for provider in (Ollama, OpenAIChat, OpenAIResponses):
        monkeypatch.setattr(provider, "embed", _embed)


async def _chat(provider, request):
    """Call the first tool, unless a result has just come. Then answer, in the type asked for."""
    await asyncio.sleep(0)
    usage = Usage(input_tokens=10, output_tokens=5)
    if request.tools and request.messages[-1].role != "tool":
        tool = request.tools[0]
        return Reply(tool_calls=[ToolCall("", tool.name, _example(tool.schema))], usage=usage)
    _, asked, schema = request.messages[0].content.partition(
        wording.OUTPUT_SCHEMA.format(schema="")
    )
    answer = "An answer from the stand-in."
    if asked:
        answer = json.dumps(_example(json.JSONDecoder().raw_decode(schema)[0]))
    if request.on_text:
        request.on_text(answer)
    return Reply(answer, usage=usage)


async def _embed(provider, texts):
    return [embedding(text) for text in texts]


def _example(schema):
    """A value that fits a plain JSON Schema."""
    if "enum" in schema:
        return schema["enum"][0]
    if "anyOf" in schema:
        return _example(schema["anyOf"][0])
    if schema.get("type") == "object":
        return {name: _example(schema["properties"][name]) for name in schema.get("required", ())}
    if schema.get("type") == "array":
        return [_example(schema.get("items", {}))]
    return EXAMPLES[schema.get("type", "string")]


def close_the_network(monkeypatch):
    """Allow connections only to the loopback ports that this process binds from now on."""
    ports = set()
    bind, connect, look_up = socket.socket.bind, socket.socket.connect, socket.getaddrinfo

    def binding(sock, address):
        if address[0] != "127.0.0.1":
            raise AssertionError(f"A page may listen only on 127.0.0.1, not on {address}.")
        bind(sock, address)
        ports.add(sock.getsockname()[1])

    def connecting(sock, address):
        if address[0] != "127.0.0.1" or address[1] not in ports:
            raise AssertionError(f"A page may reach only its own servers, not {address}.")
        connect(sock, address)

    def looking_up(host, *arguments, **options):
        if host != "127.0.0.1":
            raise AssertionError(f"A page may reach only its own servers, not {host}.")
        return look_up(host, *arguments, **options)

    monkeypatch.setattr(socket.socket, "bind", binding)
    monkeypatch.setattr(socket.socket, "connect", connecting)
    monkeypatch.setattr(socket, "getaddrinfo", looking_up)
