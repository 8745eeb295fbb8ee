"""How a request differs from its recording, as a short diff for an error."""

import difflib
from collections.abc import Iterator
from itertools import islice

import msgspec

from thena.prefixes import shared_prefix
from thena.recording.entries import Json
from thena.testing.fingerprints import comparable
from thena.text import printable

_WIDTH = 160


def difference(recorded: Json, asked: Json) -> str:
    changed = changed_lines([*_lines(recorded)], [*_lines(asked)], context=2, most=58)
    return "\n".join(["--- recorded", "+++ now", *map(printable, changed)])


def changed_lines(before: list[str], after: list[str], *, context: int, most: int) -> list[str]:
    """A unified diff that starts at the first change, and shows a long line where it changed."""
    line = shared_prefix(before, after)
    old, new = (lines[line] if line < len(lines) else "" for lines in (before, after))
    column = shared_prefix(old, new)
    window = slice(max(line - context, 0), line + most * 10)
    diff = difflib.unified_diff(before[window], after[window], n=context, lineterm="")
    return [
        entry[0] + _clipped(entry[1:], column if entry[1:] in (old, new) else 0)
        for entry in islice(diff, 2, 2 + most)
        if not entry.startswith("@@")
    ]


def _lines(request: Json) -> Iterator[str]:
    """A request as lines to compare, each of which says what it is part of."""
    for message in map(comparable, request["messages"]):
        rest = {key: value for key, value in message.items() if key not in ("role", "content")}
        lines = message["content"].split("\n") + (_json_lines(rest) if rest else [])
        yield from (f"{message['role']} | {line}" for line in lines)
        yield ""
    for tool in request["tools"]:
        yield from (f"tools: {tool['name']} | {line}" for line in _json_lines(tool))
    for part in ("sampling", "output_schema"):
        if request[part]:
            yield from (f"{part} | {line}" for line in _json_lines(request[part]))


def _json_lines(value: object) -> list[str]:
    return msgspec.json.format(msgspec.json.encode(value)).decode().split("\n")


def _clipped(line: str, column: int) -> str:
    if column > _WIDTH - 40:
        line = f"{line[:30]}…{line[column - 40 :]}"
    return line if len(line) <= _WIDTH else f"{line[:_WIDTH]}…"
