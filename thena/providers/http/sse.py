"""A stream's bytes as events: server-sent events, JSON lines, or one JSON body."""

import re
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator
from typing import Any

from thena.providers.http import faults
from thena.providers.http.encoding import MALFORMED, UNREADABLE

DONE = object()

_MAX_NAMES = 64

# A field of an unknown name is passed over too, unless it holds what may be an event.
_is_other_field = re.compile(rb"data|(event|id|retry|):.*|[\w-]+:[^{]*").fullmatch


class Events:
    """Splits bytes into lines itself, since aiohttp's `readline` fails on a long one.

    Attributes:
        has_fields: Whether the bytes are server-sent events.
        problem: Why the last event can't be decoded, if the bytes end inside one.
    """

    has_fields = _is_error = False
    problem: Exception | None = None

    def __init__(self, decode: Callable[[bytes], Any]) -> None:
        self._decode = decode
        self._pending = bytearray()
        self._names: set[bytes] = set()  # The `event:` lines so far, which come again and again.
        self._spread: list[bytes] = []  # The lines so far of an event that has several.

    def feed(self, piece: bytes) -> Iterator[Any]:
        """Each event that `piece` completes, decoded, or `DONE`. An empty piece ends the stream."""
        lines, newline, rest = piece.rpartition(b"\n")
        if newline or not piece:
            lines, self._pending = b"".join((self._pending, lines, newline)), bytearray()
        self._pending += rest
        for line in lines.removeprefix(BOM_UTF8).splitlines():
            if not line:
                if self._spread:
                    yield from self._gathered(may_go_on=False)
                continue
            if line[:5] == b"data:":
                self.has_fields, line = True, line[5:]
            elif line in self._names or self._is_aside(line):
                continue
            if self._spread:
                self._spread.append(line)
                continue
            try:  # At once, since many servers send no blank line after an event.
                yield self._decode(line)
            except UNREADABLE:
                self._spread += line.strip().splitlines()
                yield from self._gathered(may_go_on=True)
        if self._spread and not piece:
            yield from self._gathered(may_go_on=True)

    def _is_aside(self, line: bytes) -> bool:
        """Whether a line that is no `data:` field may be passed over. Any other counts as data."""
        if line[:6].lower() == b"error:":  # Older builds of llama-server.
            raise faults.reported(line[6:])
        if line in (b"event: error", b"event:error"):
            self._is_error = True
            self._spread.append(b"")  # So that its data is gathered, whatever it holds.
        elif not _is_other_field(line):
            return False
        elif self.has_fields and line.startswith(b"event:") and len(self._names) < _MAX_NAMES:
            self._names.add(line)
        self.has_fields = self.has_fields or not self._spread
        return True

    def _gathered(self, *, may_go_on: bool) -> tuple[Any, ...]:
        """The event in the lines so far, or none if it may only lack its end."""
        data = b"\n".join(self._spread)
        if self._is_error:
            raise faults.reported(data)
        try:
            event = DONE if data == b"[DONE]" else self._decode(data)
        except UNREADABLE as problem:
            if not (may_go_on and isinstance(problem, MALFORMED)):
                raise faults.unreadable(data, problem) from None
            self.problem = problem
            return ()
        self._spread.clear()
        return (event,)
