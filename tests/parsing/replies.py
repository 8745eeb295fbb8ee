"""The tools that the tests declare, and ways to read a reply against them."""

import json
from pathlib import Path

from thena import DEFAULT_PARSERS, ToolSpec
from thena.parsing import rescue
from thena.parsing.scanner import Scanner

HERE = Path(__file__).parent
TOOLS = [
    ToolSpec(tool["name"], tool["description"], tool["parameters"])
    for tool in json.loads((HERE / "tools.json").read_bytes())
]
# Model-labelled replies, each with the calls that it must give and often the content that remains.
CASES = [json.loads(line) for line in (HERE / "cases.jsonl").read_bytes().splitlines()]


def spelled(calls):
    """Calls in a form that tells `true` from `1`."""
    return json.dumps([[call.name, call.arguments] for call in calls], sort_keys=True)


def streamed(chunks, tools=TOOLS, parsers=DEFAULT_PARSERS):
    """The result of a stream, with the text and the reasoning that it showed."""
    text, reasoning = [], []
    scanner = Scanner(tools, parsers, text.append, reasoning.append)
    for chunk in chunks:
        scanner.feed(chunk)
    return scanner.close(), "".join(text), "".join(reasoning)


def read(text, tools=TOOLS, parsers=DEFAULT_PARSERS):
    """The result of a reply, which must be the same whole and a character at a time."""
    whole = rescue(text, tools, parsers)
    assert streamed(text, tools, parsers)[0] == whole
    return whole
