"""The tools that the tests declare, and ways to read a reply against them."""

import json
from pathlib import Path

from thena import DEFAULT_PARSERS, ToolSpec, wording
from thena.parsing import rescue
from thena.parsing.scanner import Scanner

HERE = Path(__file__).parent
PROBLEMS = {
    wording.CUT_OFF: "cut_off",
    wording.MALFORMED: "malformed",
    wording.TOO_LARGE: "too_large",
    None: None,
}


def declared(name):
    tools = json.loads((HERE / name).read_bytes())
    return [ToolSpec(tool["name"], tool["description"], tool["parameters"]) for tool in tools]


def labelled(name):
    """Model-labelled replies. Each has its `calls`, and may have its `content` and `failed` calls.

    `missed` marks one whose call is known not to be recovered. `tools` names one of `TOOL_SETS`.
    """
    return [json.loads(line) for line in (HERE / name).read_bytes().splitlines()]


TOOLS = declared("tools.json")
TOOL_SETS = {"workshop": TOOLS, "clinic": declared("clinic_tools.json")}
CASES = labelled("cases.jsonl")
VARIATIONS = labelled("variations.jsonl")
HELD_OUT = labelled("held_out.jsonl")


def spelled(calls):
    """Calls in a form that tells `true` from `1`."""
    return json.dumps([[call.name, call.arguments] for call in calls], sort_keys=True)


def failures(rescued):
    return [[call.name, PROBLEMS[call.error]] for call in rescued.failed]


def streamed(chunks, tools=TOOLS, parsers=DEFAULT_PARSERS):
    """The result of a stream, with the text and the reasoning that it showed."""
    text, reasoning = [], []
    scanner = Scanner(tools, parsers, text.append, reasoning.append)
    for chunk in chunks:
        scanner.feed(chunk)
    return scanner.close(), "".join(text), "".join(reasoning)


def read(text, tools=TOOLS, parsers=DEFAULT_PARSERS, *, size=1):
    """The result of a reply, which must be the same whole and in chunks of `size`."""
    whole = rescue(text, tools, parsers)
    chunks = (text[at : at + size] for at in range(0, len(text), size))
    assert streamed(chunks, tools, parsers)[0] == whole
    return whole
