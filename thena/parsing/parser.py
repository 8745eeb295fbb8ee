"""One way of writing tool calls as text, and the reading of its calls at one place."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, TypeAlias

from thena import wording
from thena.errors import DefinitionError
from thena.parsing.cursor import MARKUP_STEPS, Cursor, Place
from thena.parsing.literals import problem_of
from thena.parsing.markers import markers_of
from thena.parsing.tags import REASONING_CLOSERS
from thena.text import encodable
from thena.values.messages import ToolCall

Call: TypeAlias = tuple[str, dict[str, Any]]

ANY_TOOL = "{tool}"
_LONGEST_MARKER = 64


@dataclass(frozen=True, eq=False)
class Parser:
    """A format of tool calls. It works on whole replies and on streams alike.

    Earlier parsers have priority. Its calls count as marked, unless the opener is nothing but a
    tool's name, opening brackets and quotes.

    Attributes:
        name: What the format is called.
        openers: The markers that announce it. `{tool}` stands for any declared tool's name, and a
            space for any whitespace or none. One that starts with a letter counts only in that
            case, at the start of a line or sentence; for the others, case is free.
        read: Given a `Cursor` just after an opener, yields `(name, arguments)` for each call.
            If it yields none, what it read stays content. A `ValueError` makes the call malformed.
            It may be run on one place several times, so it has no side effects.
        closers: Markers that are dropped if they follow the calls. A malformed call ends at the
            first of them, or else with the reply.
    """

    name: str
    openers: Sequence[str]
    read: Callable[[Cursor], Iterable[Call] | None] = field(repr=False)
    _: KW_ONLY
    closers: Sequence[str] = field(default=(), repr=False)

    def __post_init__(self) -> None:
        for role in ("openers", "closers"):
            given = getattr(self, role)
            markers = tuple(given) if isinstance(given, list | tuple) else (given,)
            if not all(map(_is_marker, markers)) or (role == "openers" and not markers):
                raise DefinitionError(
                    f"Parser {self.name!r}: {role} must be strings such as '<call>', of at most "
                    f"{_LONGEST_MARKER} characters, that do not start with a space. Got {given!r}."
                )
            object.__setattr__(self, role, markers)
        if not callable(self.read):
            raise DefinitionError(f"Parser {self.name!r}: read must be a function of a Cursor.")

    def __deepcopy__(self, memo: object) -> "Parser":
        return self  # It equals only itself, and a copy of a provider must equal the provider.


def read_calls(parser: Parser, place: Place) -> list[ToolCall]:
    """The calls at a place, a broken one included. Leaves the place after their markup."""
    place.spend()
    calls, closers = [], tuple(parser.closers)
    try:
        for name, arguments in parser.read(place) or ():
            place.spend(MARKUP_STEPS)
            calls.append(_checked(name, arguments))
    except (ValueError, RecursionError) as error:
        problem = problem_of(error)
        calls.append(failed_call(place.tool, problem))
        if problem == wording.MALFORMED:
            place.seek(markers_of(closers + REASONING_CLOSERS))
        else:
            place.rest()
    if calls and closers:
        place.skip(closers)
    return calls


def failed_call(name: str, problem: str) -> ToolCall:
    """A call that can't run. `problem` is what the model is told."""
    return ToolCall("", encodable(name), {}, "rescued", problem)


def _checked(name: str, arguments: dict[str, Any]) -> ToolCall:
    """A call, unless its arguments hold what JSON can't: NaN, an infinity or a lone surrogate."""
    try:
        _encode(arguments).encode()
    except (ValueError, TypeError):
        return failed_call(name, wording.MALFORMED)
    if not isinstance(arguments, dict):
        return failed_call(name, wording.MALFORMED)
    return ToolCall("", encodable(name), arguments, "rescued")


def _is_marker(marker: object) -> bool:
    return isinstance(marker, str) and 0 < len(marker) <= _LONGEST_MARKER and marker[0] != " "


_encode = json.JSONEncoder(allow_nan=False, ensure_ascii=False).encode
