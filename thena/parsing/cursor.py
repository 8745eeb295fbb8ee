"""A place in a reply, and the steps that read on from it.

A step that needs text which has not arrived raises `Incomplete`, and the scanner reads that place
again later. So code that reads through a cursor is right for streams without knowing of them.
"""

import re
from collections.abc import Callable, Mapping
from functools import cache, cached_property
from typing import Any, NoReturn, Protocol

from thena import wording
from thena.parsing import literals
from thena.parsing.literals import Broken, Notation
from thena.parsing.markers import Markers, markers_of

LOOKBEHIND = 80
_NEARBY = 16
_LONGEST_MARKER = 200
_MOST_SKIPPED = 16
_WORD = r"\w[\w.-]*+"

# What one reply may cost, which bounds its time whatever the text and the parsers. An opener,
# each parser tried at it and a value cost a step, as does going back over a few characters. Calls
# and thoughts are slower to read, and far rarer in an answer than fences or brackets.
MAX_STEPS = 50_000
MARKUP_STEPS = 20
_REREAD_PER_STEP = 16

_compiled: Callable[[str], re.Pattern[str]] = cache(re.compile)


class Cursor(Protocol):
    """What a `Parser` reads with. It starts just after the opener.

    Whitespace before a marker, a name or a value is skipped, and a marker's letter case is free.
    A step that finds the call cut off or malformed raises, and the model is told.
    """

    @property
    def tools(self) -> Mapping[str, dict[str, Any]]:
        """The JSON Schema of each declared tool, by name."""

    def sees(self, *markers: str) -> bool:
        """Whether one of the markers is next. The cursor stays."""

    def take(self, *markers: str) -> str:
        """Read one of the markers if it is next. Returns it as written, or `""`."""

    def expect(self, *markers: str) -> str:
        """Read one of the markers, which must be next."""

    def name(self) -> str:
        """Read a tool's name, or any word of letters, digits, `_`, `-` and `.`, or else `""`."""

    def json(self) -> Any:
        """Read an object or an array, in JSON or loose JSON."""

    def until(self, *markers: str) -> str:
        """Read through the first of the markers. Returns the text before it, as written."""


class Incomplete(BaseException):
    """What is here depends on text still to come. A parser's `except Exception` lets it pass."""


class Overspent(BaseException):
    """The reply has cost `MAX_STEPS`, and the rest of it is not read."""


class Place:
    """A `Cursor`, with the further steps that the scanner and the built-in formats need.

    Attributes:
        text: What is held of the reply, after up to `LOOKBEHIND` characters already settled.
        final: Whether the reply ends with `text`.
        opener: The opener, as written.
        start: Where the opener starts.
        at: Where the next step reads.
        tool: The tool that the call being read names, once that is known.
        starved: Whether a step met the end of the reply where a marker might have been.
            It tells a call that is cut off from one that is malformed, and stays set until a
            reader clears it.
        hides_prose: Whether a reader has passed over prose that follows its calls.
        after_calls: Whether the reply has had a call before this place.
        steps: What the reply has cost so far.
    """

    def __init__(self, text: str, at: int, tools: Mapping[str, dict[str, Any]], final: bool):
        self.text, self.tools, self.final = text, tools, final
        self.start = self.at = at
        self.opener, self.tool, self.starved, self.steps = "", "", False, 0
        self.after_calls = self.hides_prose = False

    def open(self, opener: str) -> None:
        """Start to read after the opener that is at `start`."""
        self.opener, self.at, self.tool = opener, self.start + len(opener), ""
        self.starved = self.hides_prose = False

    def sees(self, *markers: str) -> bool:
        return self._next(markers) is not None

    def take(self, *markers: str) -> str:
        found = self._next(markers)
        if found is None:
            return ""
        self.at = found.end()
        return found[0]

    def expect(self, *markers: str) -> str:
        self.starved = False
        return self.take(*markers) or self.fail()

    def name(self) -> str:
        self.run(r"\s*+")
        for name in self._odd_names:
            ahead = self.text[self.at : self.at + len(name) + 1]
            if name.startswith(ahead) and not self.final:
                raise Incomplete
            if ahead.startswith(name) and not re.match(r"[\w.-]", ahead[len(name) :]):
                self.at += len(name)
                return name
        return self.run(f"(?:{_WORD})?")

    def json(self) -> Any:
        return literals.decode(self.bracketed(literals.JSON, "{", "["))

    def until(self, *markers: str) -> str:
        start = self.at
        marker = self.seek(markers_of(markers)) or self.fail(wording.CUT_OFF)
        self.at += len(marker)
        return self.text[start : self.at - len(marker)]

    def skip(self, markers: tuple[str, ...]) -> None:
        """Read the markers that are next, and one that the end of the reply cuts short."""
        self.starved = False
        for _ in range(_MOST_SKIPPED):
            if not self.take(*markers):
                break
        if self.starved:
            self.rest()

    def run(self, pattern: str) -> str:
        """Read a run of characters. The pattern must match each start of a run, even `""`."""
        start, self.at = self.at, self._end_of(pattern)
        return self.text[start : self.at]

    def peek(self, pattern: str) -> str:
        """The run of characters that is next. The cursor stays."""
        return self.text[self.at : self._end_of(pattern)]

    def bracketed(self, notation: Notation, *brackets: str) -> str:
        """Read from one of the opening `brackets` through its partner, without decoding."""
        self.expect(*brackets)
        self.spend()
        start = self.at - 1
        self.at, problem = literals.extent(self.text, start, notation)
        if problem == wording.MALFORMED and notation is literals.GEMMA:
            self.starved = False  # The "<" may open a string that the reply ends in.
            self.fail(wording.CUT_OFF if self.sees(*literals.GEMMA_QUOTES) else None)
        if problem:
            self.fail(problem)
        return self.text[start : self.at]

    def match(self, markers: Markers, at: int) -> re.Match[str] | None:
        """The marker that is exactly at `at`."""
        near_the_end = not self.final or len(self.text) - at < _LONGEST_MARKER
        cut = at == len(self.text) or (near_the_end and markers.partial.match(self.text, at))
        if cut and not self.final:
            raise Incomplete
        found = markers.whole.match(self.text, at)
        if cut and not found:
            self.starved = True
        return found

    def seek(self, markers: Markers) -> str:
        """Move to the next marker and return it unread, or to the end and return `""`."""
        self.approach(markers)
        found = self.match(markers, self.at)
        return found[0] if found else ""

    def approach(self, markers: Markers) -> None:
        """Move to the first place where a marker is, or may yet be."""
        found = (markers.whole if self.final else markers.possible).search(self.text, self.at)
        self.at = found.start() if found else len(self.text)

    def rest(self) -> None:
        """Read all that is left of the reply."""
        if not self.final:
            raise Incomplete
        self.at = len(self.text)

    def back(self, to: int) -> None:
        """Go back to an earlier position."""
        self.steps += (self.at - to) // _REREAD_PER_STEP
        self.at = to

    def decline(self, to: int | None = None) -> list[Any]:
        """Find no calls and go back, by default to the opener's end. The rest is read afresh."""
        self.back(self.start + len(self.opener) if to is None else to)
        return []

    def spend(self, steps: int = 1) -> None:
        """Count steps, if the reply has that many left."""
        self.steps += steps
        if self.steps > MAX_STEPS:
            raise Overspent

    def fail(self, problem: str | None = None) -> NoReturn:
        """Give the call up. By default it is cut off if the reply ended, and else malformed."""
        problem = problem or (wording.CUT_OFF if self.starved else wording.MALFORMED)
        if problem == wording.CUT_OFF:
            self.rest()
        raise Broken(problem)

    def follows(self, pattern: str) -> bool:
        """Whether the few characters before the opener end in `pattern`."""
        nearby = self.text[max(self.start - _NEARBY, 0) : self.start]
        return _compiled(rf"(?:{pattern})\Z").search(nearby) is not None

    @property
    def before(self) -> str:
        """The text that leads up to the opener."""
        return self.text[max(self.start - LOOKBEHIND, 0) : self.start]

    @property
    def starts_a_line(self) -> bool:
        """Whether the opener is first on its line, or comes straight after other markup."""
        return self.follows(r"(?:^\ufeff?|[\r\n])[ \t]*|[]>]")

    @property
    def mid_sentence(self) -> bool:
        """Whether the opener stands where a word would, as a marker does that is spoken of."""
        return self.follows(r"""[\w,*•-] |(?:^|\s)["'“‘(*]+|[「“]""")

    @cached_property
    def _odd_names(self) -> list[str]:
        """The tools' names that are more than a word, such as `GET /pets`, longest first."""
        odd = [name for name in self.tools if name and not _compiled(_WORD).fullmatch(name)]
        return sorted([*odd, *(f"functions.{name}" for name in odd)], key=len, reverse=True)

    def _next(self, markers: tuple[str, ...]) -> re.Match[str] | None:
        return self.match(markers_of(markers), self._end_of(r"\s*+"))

    def _end_of(self, pattern: str) -> int:
        found = _compiled(pattern).match(self.text, self.at)
        assert found is not None
        if found.end() == len(self.text) and not self.final:
            raise Incomplete
        return found.end()
