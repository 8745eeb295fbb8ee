"""Parsers and passages, arranged to be looked up quickly for one set of tools."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache

from msgspec import Struct

from thena.errors import DefinitionError
from thena.parsing.cursor import Place
from thena.parsing.formats import JSON_ANSWER, PASSAGES
from thena.parsing.markers import ANY_PREFIX, Markers, markers_of
from thena.parsing.parser import ANY_TOOL, Parser
from thena.parsing.passages import Passage

Reader = Parser | Callable[[Place], Passage | None]

_HEAD_LENGTH = 4
_LONGEST_SPELLED = 128  # A pattern nests once for each character of a name.


class Chain(Struct, frozen=True):
    """Where to stop in a text, and what to try there.

    Attributes:
        heads: The first few characters of each opener. They are quick to compile and to search
            for, so a reply pays only for the formats that it comes near.
        readers: The openers and their readers in order of priority, by first character.
    """

    heads: Markers
    readers: dict[str, list[tuple[Markers, Reader]]]


@lru_cache(maxsize=128)
def chain_of(parsers: tuple[Parser, ...], names: tuple[str, ...]) -> Chain:
    """The chain for these tools. With no tools or no parsers, it has passages alone."""
    rows: list[tuple[Sequence[str], Reader]] = [
        (spelled_out(parser, names), parser) for parser in _checked(parsers) if names
    ]
    rows += PASSAGES if rows else (*PASSAGES, JSON_ANSWER)
    readers: dict[str, list[tuple[Markers, Reader]]] = {}
    for openers, reader in rows:
        for first in {opener[0] for opener in openers}:
            alike = tuple(opener for opener in openers if opener[0] == first)
            readers.setdefault(first, []).append((markers_of(alike, opening=True), reader))
    heads = {_head(opener) for openers, _ in rows for opener in openers}
    return Chain(markers_of(tuple(sorted(heads)), opening=True), readers)


@lru_cache(maxsize=32)
def sign_of_markup(parsers: tuple[Parser, ...]) -> Callable[[str], object]:
    """A search for one character out of each opener. A reply with none of them is plain.

    The exception is a reply that starts with `STRIPPED_ANALYSIS`.
    """
    openers = [opener for parser in _checked(parsers) for opener in parser.openers]
    openers += [opener for markers, _ in PASSAGES for opener in markers if not opener.isalpha()]
    signs = set()
    for opener in openers:
        fixed = opener.replace(ANY_TOOL, "")
        marks = [mark for mark in fixed if not mark.isalnum() and mark not in " _|"]
        if not marks:
            return bool
        signs.add(marks[0])
    return re.compile(f"[{''.join(map(re.escape, sorted(signs)))}]").search


def spelled_out(parser: Parser, names: Iterable[str]) -> tuple[str, ...]:
    """A parser's openers, with each tool's name in place of `{tool}`."""
    names = [name for name in names if len(name) <= _LONGEST_SPELLED]
    spelled = {opener.replace(ANY_TOOL, name) for name in names for opener in parser.openers}
    return tuple(sorted(filter(None, spelled)))


def _head(opener: str) -> str:
    return opener if ANY_PREFIX in opener else opener[:_HEAD_LENGTH]


def _checked(parsers: tuple[Parser, ...]) -> tuple[Parser, ...]:
    for parser in parsers:
        if not isinstance(parser, Parser):
            raise DefinitionError(
                f"parsers= holds {parser!r:.60}, which is not a Parser. "
                "Write parsers=(Parser(name, openers, read), *DEFAULT_PARSERS)."
            )
    return parsers
