"""Tool calls as servers write them: whole, in pieces, in snapshots, or twice."""

import json
import re
from collections.abc import Callable, Collection
from itertools import pairwise
from operator import attrgetter
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from thena import wording
from thena.providers.base import Finish
from thena.providers.http.encoding import UNREADABLE, encode, rejoined
from thena.values.messages import ToolCall

T = TypeVar("T")

_MAX_DEPTH = 100
_NESTING = {dict, list}
_decode_arguments = msgspec.json.Decoder(dict[str, Any] | None).decode
_decode_next = json.JSONDecoder().raw_decode
_next_start = re.compile(r"\S").search


class Function(Struct, frozen=True, gc=False):
    """The name and the arguments of a call, or a piece of each. Ollama puts the index here."""

    name: str | None = None
    arguments: Any = None
    index: int | None = None


class WireCall(Struct, gc=False):
    """A call in the form that most servers give it, or a fragment of one."""

    id: str | int | None = None
    function: Function | None = None
    index: int | None = None
    extra_content: Any = None


NO_FUNCTION = Function()


def tool_call(call: WireCall, finish: Finish, has_halves: bool) -> ToolCall:
    """A call whose arguments came as an object or as JSON text. Others make a broken call."""
    function = call.function or NO_FUNCTION
    id, name = str(call.id or ""), function.name or wording.UNNAMED_TOOL
    arguments = given = function.arguments
    try:
        if has_halves:
            id, name = rejoined([id, name])
            arguments = rejoined(arguments, "strict")
        if isinstance(arguments, str):
            arguments = _decode_arguments(arguments.strip() or "{}")
        elif not isinstance(arguments, dict):
            arguments = msgspec.convert(arguments, dict | None)
        if not (isinstance(given, str) and len(given) < 2 * _MAX_DEPTH):
            _check_depth(arguments or {})
    except RecursionError:
        return ToolCall(id, name, {}, error=wording.TOO_LARGE)
    except UNREADABLE as problem:
        error = wording.CUT_OFF if finish == "length" else wording.NOT_JSON
        return ToolCall(id, name, {}, error=error.format(problem=problem))
    return ToolCall(id, name, arguments or {})


def _check_depth(arguments: dict[str, Any]) -> None:
    """Refuse what a server might, once it is in the history."""
    values: Collection[Any] = arguments.values()
    depth = 0
    while not _NESTING.isdisjoint(map(type, values)):
        if (depth := depth + 1) == _MAX_DEPTH:
            raise RecursionError
        nested = (value for value in values if type(value) in _NESTING)
        values = [inner for v in nested for inner in (v.values() if type(v) is dict else v)]


def once_each(calls: list[T], id_of: Callable[[T], object] = attrgetter("id")) -> list[T]:
    """`calls` without those that repeat an earlier one under its own id."""
    if len(calls) < 2:
        return calls
    return list({encode(call) if id_of(call) else id(call): call for call in calls}.values())


def argument_texts(pieces: list[str], *, is_one_call: bool) -> list[str]:
    """Each JSON value that streamed pieces add up to, and then whatever is no JSON.

    Pieces that each start with the one before are snapshots, of which the last counts. Under one
    id or index, a value that comes again is a resend, and an empty object only held the place.
    """
    is_growing = all(later.startswith(earlier) for earlier, later in pairwise(pieces))
    if is_growing and len(set(pieces)) > 1 and all(key for key, _ in _values(pieces[-1])):
        return pieces[-1:]
    values = _values("".join(pieces))
    if is_one_call:
        values = [(key, text) for key, text in dict(values).items() if key != "{}"] or values[:1]
    return [text for _, text in values] or [""]


def _values(text: str) -> list[tuple[str, str]]:
    """The values in `text`, each in a standard form and as written. What is no JSON has no form."""
    values, end = [], 0
    while found := _next_start(text, end):
        try:
            value, end = _decode_next(text, found.start())
            values.append((json.dumps(value, sort_keys=True), text[found.start() : end]))
        except UNREADABLE:
            return [*values, ("", text[found.start() :])]
    return values
