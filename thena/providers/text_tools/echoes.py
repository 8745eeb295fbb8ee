"""Whether a call stands in a tool's result, however either of them is written.

A reply is read for what the model meant, so code, data and reasoning hide their calls. In a result
nothing does: each opener is read by itself, under each layer of escapes. If the result's call is
broken, or thousands of openers stand near the tool's name, each word of the arguments is enough.
"""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from enum import IntEnum
from itertools import islice, product

from thena import wording
from thena.parsing import DEFAULT_PARSERS, Parser
from thena.parsing.chain import spelled_out
from thena.parsing.cursor import Overspent, Place
from thena.parsing.formats import built_in
from thena.parsing.json_calls import Tools, calls_in, looks_like_a_call
from thena.parsing.marked import read_python_call
from thena.parsing.markers import markers_of
from thena.parsing.parser import Call, read_calls
from thena.providers.base import ChatRequest
from thena.values.messages import ToolCall

_ESCAPES = re.compile(r"""(?:\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])++|\\(')""")
_PLAIN_MARKS = str.maketrans("“”‘’", "\"\"''", "\u200b\u200c\u200d\u2060\ufeff")
_SUMMARY = wording.SUMMARY.format(summary="")
_MOST_LAYERS = 6
_MOST_OPENERS = 3000  # Near one tool's name in one result. Past that, its words alone decide.


class Echo(IntEnum):
    """How plainly a result holds a call. `FAINT` may be code, a hint or data, as `f(a=1)` may."""

    NONE = 0
    FAINT = 1
    PLAIN = 2


def echo_of(call: ToolCall, request: ChatRequest, parsers: Sequence[Parser]) -> Echo:
    """The plainest echo of `call` in the request. A broken call has only its name to go by."""
    gist = _gist(call)
    # How far an opener is read. Few values are possible, so a result is seldom read twice.
    reach = 2 ** (1000 + 8 * len(gist or "")).bit_length()
    tools: Tools = {call.name: {}} | {tool.name: tool.schema for tool in request.tools}
    known = request.memo.setdefault((Echo, call.name, reach, *parsers, *tools), {})
    plainest = Echo.NONE
    for result in _results(request):
        if result not in known:
            known[result] = _echoes_in(result, call.name, tools, parsers, reach)
        found = known[result]
        if found is None or found == {None: Echo.PLAIN}:  # A model mends what it quotes.
            plainest = Echo.PLAIN if _has_words_of(call, result) else plainest
        elif gist is None:
            plainest = max([plainest, *found.values()])
        else:
            plainest = max(plainest, found.get(gist, Echo.NONE))
    return plainest


def is_in_a_result(marker: str, request: ChatRequest) -> bool:
    """Whether a tool's result holds `marker`."""
    return any(marker in text for result in _results(request) for text in _layers(result))


def _results(request: ChatRequest) -> Iterator[str]:
    """What tools have said: in their results, their text files, and a summary of either."""
    for message in request.messages:
        if message.role == "tool":
            yield message.content
            yield from filter(None, (file.text for file in message.files))
        elif message.role == "user" and _SUMMARY in message.content:
            yield message.content


def _echoes_in(
    result: str, name: str, tools: Tools, parsers: Sequence[Parser], reach: int
) -> dict[str | None, Echo] | None:
    """The echo of each gist that `name` has in a result, or `None` if there is too much to read."""
    openers = list(islice(_openers_near(name, result, tools, parsers, reach), _MOST_OPENERS))
    if len(openers) == _MOST_OPENERS:
        return None
    found: dict[str | None, Echo] = {}
    for parser, opener in openers:
        place = Place(opener.string[opener.start() : opener.start() + reach], 0, tools, final=True)
        place.open(opener[0])
        try:
            calls = [call for call in read_calls(parser, place) if call.name == name]
        except Overspent:
            return None
        for call in calls:
            written, gist = place.text[: place.at], _gist(call)
            is_whole = call.arguments or (looks_like_a_call(written) and not call.error)
            may_be_data = written.lstrip("`json[ \n").startswith("{") and not is_whole
            echo = Echo.FAINT if may_be_data or parser is _MENTION else Echo.PLAIN
            found[gist] = max(echo, found.get(gist, echo))
    return found


def _openers_near(
    name: str, result: str, tools: Tools, parsers: Sequence[Parser], reach: int
) -> Iterator[tuple[Parser, re.Match[str]]]:
    """Each opener that has `name` within reach. Data is full of braces, so those need it quoted."""
    bare = re.escape(name)
    quoted = rf"""{bare}(?:(?<=["'.]{bare})|(?<=["']\s{bare}))(?:\.call)?\s?["']"""
    texts = [text for text in _layers(result) if name in text]
    for text, parser in product(texts, {*parsers, *DEFAULT_PARSERS, _MENTION, _LOOSE_JSON}):
        find_name = re.compile(quoted if '{ "' in parser.openers else bare).search
        openers, start = markers_of(spelled_out(parser, filter(None, tools))).whole, 0
        while named := find_name(text, start):
            if not (opener := openers.search(text, max(start, named.end() - reach))):
                break
            start = opener.start() + 1
            if find_name(text, opener.start(), opener.start() + reach):
                yield parser, opener


def _has_words_of(call: ToolCall, result: str) -> bool:
    """Whether a result has each word of a call, as it must if the call stands in it."""
    *_, plain = _layers(json.dumps(call.arguments, ensure_ascii=False))
    words = set(re.findall(r"\w+", " ".join(_layers(result)).casefold()))
    return words >= set(re.findall(r"\w+", plain.casefold())) - {"null", "0"}


def _read_mention(place: Place) -> list[Call]:
    """Read `f(a=1)`."""
    place.back(0)
    with suppress(ValueError):
        return read_python_call(place)
    return []


def _read_loose_json(place: Place) -> list[Call]:
    """Read a name and arguments among any other keys, or the constrained mode's envelope."""
    place.back(0)
    with suppress(ValueError):
        value = place.json()
        if [*map(type, value.values())] == [dict]:
            return list(value.items())
        if looks_like_a_call(place.text[: place.at]):
            return calls_in(value, place.tools, marked=True)
    return []


# No reply makes a call in these ways, but a model may quote one from them in its own format.
_MENTION = built_in("mention", ("{tool}(",), _read_mention)
_LOOSE_JSON = built_in("loose_json", ('{ "', "{ '"), _read_loose_json)


def _layers(text: str) -> Iterator[str]:
    """`text`, and then what each layer of JSON's, Python's or HTML's escapes stands for."""
    import html

    last = None
    for decode in (str, *[_unescaped] * _MOST_LAYERS, html.unescape, html.unescape, _typed_plainly):
        text = decode(text)
        if text != last:
            yield re.sub(r"\s{8,}", "\n", last := text)  # Or padding would put a call out of reach.


def _unescaped(text: str) -> str:
    return _ESCAPES.sub(lambda found: found[1] or json.loads(f'"{found[0]}"'), text)


def _typed_plainly(text: str) -> str:
    return text.translate(_PLAIN_MARKS)


def _gist(call: ToolCall) -> str | None:
    """A whole call's arguments, without their order, spacing, case, quotes and escapes."""
    if call.error:
        return None
    *_, plain = _layers(json.dumps(call.arguments, sort_keys=True, ensure_ascii=False))
    return re.sub(r"""[\s"'\\]|\.0\b""", "", plain).casefold()
