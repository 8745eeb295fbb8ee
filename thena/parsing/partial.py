"""The value of JSON that is still being written."""

import json
import re
from typing import Any

_START = re.compile(r"\s*(?:```[a-zA-Z]*\s*)?(?=[\[{])")
# The rest of a string, up to an escape or a surrogate pair that is not yet whole.
_IN_TEXT = re.compile(r'(?:[^"\\]++|\\u[dD][89abAB]..\\u....|\\u(?![dD][89abAB])....|\\[^u])*+(")?')
_TOKEN = re.compile(r'\s*+([\[\]{},:"]|true|false|null|[-+.\deE]++(?=[\s\S]))')
_CLOSERS = {"[": "]", "{": "}"}


class Growing:
    """An object or a list, with a string as far as it has come, and a key or a number once whole.

    Each piece is scanned once, and a long value is built only when it has grown by a hundredth.
    """

    def __init__(self) -> None:
        self._whole: list[str] = []  # What can be closed as it stands,
        self._held = self._unread = ""  # what waits for a value, and what waits to be a token.
        self._closers: list[str] = []
        self._in_text = self._wants_key = self._has_begun = False
        self._size = self._shown = 0
        self._value: Any = None

    def add(self, piece: str) -> Any:
        """The value so far, or `None` if there is nothing new to show."""
        text, at = self._unread + piece, 0
        if not self._has_begun:
            if not (start := _START.match(text)):
                self._unread = text[:100]
                return None
            self._has_begun, at = True, start.end()
        elif not self._closers:
            return None
        self._unread = text[self._scan(text, at) :]
        if self._size == self._shown or (self._closers and self._size < self._shown * 1.01):
            return None
        self._shown, quote = self._size, '"' if self._in_text and not self._wants_key else ""
        try:
            value = json.loads("".join([*self._whole, quote, *self._closers[::-1]]), strict=False)
        except (ValueError, RecursionError):
            return None
        earlier, self._value = self._value, value
        return None if value == earlier else value

    def _scan(self, text: str, at: int) -> int:
        while (token := (_IN_TEXT if self._in_text else _TOKEN).match(text, at)) and token[0]:
            at, mark, was_in_text = token.end(), token[1], self._in_text
            self._held += token[0]
            self._in_text = mark != '"' if was_in_text else mark == '"'
            if mark in _CLOSERS:
                self._closers.append(_CLOSERS[mark])
            elif mark in ("]", "}"):
                self._closers.pop()
            if mark not in (",", ":") and not (self._wants_key and mark in ('"', None)):
                self._whole.append(self._held)
                self._size, self._held = self._size + len(self._held), ""
            if not self._closers:
                break
            if mark not in ('"', None):
                self._wants_key = mark in ("{", ",") and self._closers[-1] == "}"
        return at
