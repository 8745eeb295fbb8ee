"""Finding markers such as `<tool_call>`, whole or cut short by the end of a chunk."""

import re
from collections.abc import Iterable
from functools import cached_property, lru_cache
from itertools import groupby

# Stands for whatever comes first in a tag's name, such as a namespace or a doubled bracket.
ANY_PREFIX = "\0"

# Tokenizers and templates spell one marker in several ways.
_SPELLINGS = {
    " ": r"(?!(?<=\w)\w)\s*",
    "|": "[|｜]{1,2}",
    "_": "[_▁]",
    ANY_PREFIX: r"(?:(?<=<)<|(?<=\[)\[)?[\w:|｜▁-]{0,24}?",
}

# Said of the letter just matched. Without it, every word of a stream would be a suspect.
_STARTS_A_SENTENCE = r"(?<!\w.)(?<!\w .)"


class Markers:
    """A set of markers as patterns, each compiled when it is first used.

    Letter case is free, and a space stands for any whitespace or none. With `opening`, a marker
    that starts with a letter keeps its case, and counts only at the start of a line or sentence.
    """

    def __init__(self, markers: Iterable[str], *, opening: bool = False) -> None:
        self._markers = sorted(set(markers))
        self._opening = opening

    @cached_property
    def whole(self) -> re.Pattern[str]:
        """Matches a marker, the longest if several fit."""
        return self._compile(whole=True, partial=False)

    @cached_property
    def partial(self) -> re.Pattern[str]:
        """Matches the start of a marker at the end of the text."""
        return self._compile(whole=False, partial=True)

    @cached_property
    def possible(self) -> re.Pattern[str]:
        """Matches either."""
        return self._compile(whole=True, partial=True)

    def _compile(self, *, whole: bool, partial: bool) -> re.Pattern[str]:
        branches = []
        for first, rests in _by_first_character(self._markers):
            head, rest = re.escape(first), _tree(rests, whole=whole, partial=partial)
            if not first.isalnum():
                branches.append(f"{head}(?i:{rest})")
            elif self._opening:
                branches.append(head + _STARTS_A_SENTENCE + rest)
            else:
                branches.append(f"(?i:{head}{rest})")
        return re.compile("|".join(branches) or "(?!)")


@lru_cache(maxsize=1280)
def markers_of(markers: tuple[str, ...], *, opening: bool = False) -> Markers:
    """The same `Markers` for the same strings, so that they are compiled once."""
    return Markers(markers, opening=opening)


def _tree(markers: list[str], *, whole: bool, partial: bool) -> str:
    """A pattern in which markers share their common starts, so that a miss costs one step."""
    branches = [
        _SPELLINGS.get(first, re.escape(first)) + _tree(rests, whole=whole, partial=partial)
        for first, rests in _by_first_character(markers)
    ]
    if branches and partial:
        branches.append(r"\Z")
    if whole and "" in markers:
        branches.append("")
    return f"(?:{'|'.join(branches)})" if len(branches) > 1 else "".join(branches or ["(?!)"])


def _by_first_character(markers: list[str]) -> list[tuple[str, list[str]]]:
    groups = groupby(filter(None, markers), key=lambda marker: marker[0])
    return [(first, [marker[1:] for marker in group]) for first, group in groups]
