"""Whether a call stands in a tool's result, however either of them is written.

A reply is read for what the model meant, so code, data and reasoning hide their calls. In a result
nothing does: each opener is read by itself, under each layer of escapes.
"""

import html
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from enum import IntEnum
from typing import Any

from thena.parsing import DEFAULT_PARSERS, Parser
from thena.parsing.chain import spelled_out
from thena.parsing.cursor import Overspent, Place
from thena.parsing.formats import QUOTED_PARSERS
from thena.parsing.json_calls import looks_like_a_call
from thena.parsing.markers import markers_of
from thena.parsing.parser import read_calls
from thena.providers.base import ChatRequest
from thena.values.messages import ToolCall

_ESCAPES = re.compile(r"""(?:\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])++|\\(')""")
_PLAIN_MARKS = str.maketrans("“”‘’", "\"\"''", "\u200b\u200c\u200d\u2060\ufeff")
_MOST_LAYERS = 6


class Echo(IntEnum):
    """How plainly a result holds a call. `FAINT` is a broken one, a bare name or `f(a=1)`."""

    NONE = 0
    FAINT = 1
    PLAIN = 2


def echo_of(call: ToolCall, request: ChatRequest, parsers: Sequence[Parser]) -> Echo:
    """The plainest echo of `call` in the request. A broken call has only its name to go by."""
    gist = None if call.error else _gist(call)
    # How far an opener is read. Few values are possible, so a result is seldom read twice.
    reach = 2 ** (1000 + 8 * len(gist or "")).bit_length()
    tools: dict[str, Any] = {call.name: {}} | {tool.name: tool.schema for tool in request.tools}
    known = request.memo.setdefault((Echo, call.name, reach, *parsers, *tools), {})
    plainest = Echo.NONE
    for result in (message.content for message in request.messages if message.role == "tool"):
        if result not in known:
            known[result] = _echoes_in(result, call.name, tools, parsers, reach)
        found = known[result]
        if gist is None and found:
            return Echo.PLAIN
        only_broken = Echo.FAINT if found.keys() == {None} else Echo.NONE
        plainest = max(plainest, found.get(gist, only_broken))
    return plainest


def is_in_a_result(marker: str, request: ChatRequest) -> bool:
    """Whether a tool's result holds `marker`."""
    results = (message.content for message in request.messages if message.role == "tool")
    return any(marker.lower() in text.lower() for result in results for text in _layers(result))


def _echoes_in(
    result: str, name: str, tools: dict[str, Any], parsers: Sequence[Parser], reach: int
) -> dict[str | None, Echo]:
    """The gist of each call of `name` in a result, and `None` for the broken ones."""
    found: dict[str | None, Echo] = {}
    for text in (layer for layer in _layers(result) if name in layer):
        for parser in {*parsers, *DEFAULT_PARSERS, *QUOTED_PARSERS}:
            for call, written in _calls_in(text, name, tools, parser, reach):
                is_bare = parser.name == "bare_json" and not looks_like_a_call(written)
                echo = Echo.FAINT if is_bare or parser.name == "mention" else Echo.PLAIN
                gist = None if call.error else _gist(call)
                if gist or echo is Echo.PLAIN:
                    found[gist] = max(echo, found.get(gist, echo))
    return found


def _calls_in(
    text: str, name: str, tools: dict[str, Any], parser: Parser, reach: int
) -> Iterator[tuple[ToolCall, str]]:
    """Each call of `name` that `parser` reads at one of its openers, and how it is written."""
    openers = markers_of(spelled_out(parser, tuple(filter(None, tools)))).whole
    start = -1
    while opener := openers.search(text, start + 1):
        start = opener.start()
        place = Place(text[start : start + reach], 0, tools, final=True)
        if name in place.text:
            place.open(opener[0])
            with suppress(Overspent):
                calls = read_calls(parser, place)
                yield from ((call, place.text[: place.at]) for call in calls if call.name == name)


def _layers(text: str) -> Iterator[str]:
    """`text`, and then what each layer of JSON's, Python's or HTML's escapes stands for."""
    last = None
    for decode in (str, *[_unescaped] * _MOST_LAYERS, html.unescape, html.unescape, _typed_plainly):
        text = decode(text)
        if text != last:
            yield re.sub(r"\s{8,}", "\n", last := text)  # Or padding would put a call out of reach.


def _unescaped(text: str) -> str:
    return _ESCAPES.sub(lambda found: found[1] or json.loads(f'"{found[0]}"'), text)


def _typed_plainly(text: str) -> str:
    return text.translate(_PLAIN_MARKS)


def _gist(call: ToolCall) -> str:
    """A call's arguments, without their order, spacing, case, quotes and escapes."""
    *_, plain = _layers(json.dumps(call.arguments, sort_keys=True, ensure_ascii=False))
    return re.sub(r"""[\s"'\\]|\.0\b""", "", plain).casefold()
