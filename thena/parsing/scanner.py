"""One pass over a reply, whole or streamed."""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from msgspec import Struct

from thena.values import wording
from thena.values.messages import ToolCall


class Parser(Struct, frozen=True):
    name: str


class Rescued(Struct, frozen=True):
    content: str
    reasoning: str = ""
    calls: tuple[ToolCall, ...] = ()
    failed: tuple[ToolCall, ...] = ()


DEFAULT_PARSERS: tuple[Parser, ...] = (Parser("json"),)


def rescue(text: str, tools: Iterable[Any], parsers: Sequence[Parser] = DEFAULT_PARSERS) -> Rescued:
    """Split a reply into content, reasoning and calls."""
    reasoning = ""
    if thought := re.match(r"(?s)\s*<think>(.*?)(?:</think>\s*|$)", text):
        reasoning, text = thought[1].strip(), text[thought.end() :]
    names = {tool.name for tool in tools} if parsers else set()
    calls, failed, content, at = [], [], "", 0
    while names and (found := re.compile(r"(<tool_call>\s*|```json\s*|(?={))").search(text, at)):
        marked = found[0].startswith("<")
        try:
            value, end = json.JSONDecoder().raw_decode(text, found.end())
            call = ToolCall("", value["name"], value["arguments"], "rescued")
        except (ValueError, KeyError, TypeError):
            if marked:
                failed.append(ToolCall("", "", {}, "rescued", wording.MALFORMED))
                text = text[: found.start()]
            break
        if not marked and call.name not in names:
            break
        (calls if call.name in names else failed).append(call)
        content += text[at : found.start()]
        at = len(text) - len(re.sub(r"^\s*(</tool_call>|```)?\s*", "", text[end:]))
    return Rescued(content + text[at:], reasoning, tuple(calls), tuple(failed))


class Scanner:
    """`rescue` for a reply that arrives in chunks."""

    def __init__(
        self,
        tools: Iterable[Any],
        parsers: Sequence[Parser],
        on_text: Callable[[str], object],
        on_reasoning: Callable[[str], object],
    ) -> None:
        self._tools, self._parsers = tools, parsers
        self._on_text, self._on_reasoning = on_text, on_reasoning
        self._text, self._shown = "", 0

    def feed(self, chunk: str) -> None:
        self._text += chunk
        if not re.search("[<{`]", self._text):
            self._shown = len(self._text)
            self._on_text(chunk)

    def close(self) -> Rescued:
        rescued = rescue(self._text, self._tools, self._parsers)
        if rescued.reasoning:
            self._on_reasoning(rescued.reasoning)
        if rest := rescued.content[self._shown :]:
            self._on_text(rest)
        return rescued
