"""One way of writing tool calls as text."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, TypeAlias

from thena.errors import DefinitionError
from thena.parsing.cursor import Cursor

Call: TypeAlias = tuple[str, dict[str, Any]]

ANY_TOOL = "{tool}"
_LONGEST_MARKER = 64


@dataclass(frozen=True, eq=False)
class Parser:
    """A format of tool calls. It works on whole replies and on streams alike.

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


def _is_marker(marker: object) -> bool:
    return isinstance(marker, str) and 0 < len(marker) <= _LONGEST_MARKER and marker[0] != " "
