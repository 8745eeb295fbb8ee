"""Bracketed values in JSON, Python or Gemma's notation. Each is respelled as JSON, never run."""

import json
import re
from functools import cached_property, partial
from typing import Any

from msgspec import Struct

from thena import wording

MAX_DEPTH = 100
MAX_LENGTH = 10_000_000

GEMMA_QUOTES = ("<escape>", '<|"|>')

_QUOTED = r""""(?:[^"\\]++|\\.)*+"|(?<!\w)'(?:[^'\\]++|\\.)*+'"""
_PYTHON_QUOTED = "|".join(
    rf"{quote * 3}(?:[^{quote}\\]++|\\.|{quote}(?!{quote * 2}))*+{quote * 3}"
    rf"|{quote}(?!{quote * 2})(?:[^{quote}\\]++|\\.)*+{quote}"
    for quote in "\"'"
)
_GEMMA_QUOTED = "|".join(f"{quote}.*?{quote}" for quote in map(re.escape, GEMMA_QUOTES))

_NUMBER_MARKS = r"(?P<point>(?<!\d)\.(?=\d)|(?<=\d)\.(?!\d))|(?<=\d)_(?=\d)|(?<![\w.-])\+(?=\d)"
_RESPELLED = {"True": "true", "False": "false", "None": "null", "(": "[", ")": "]"}
_PYTHON_ESCAPES = {"a": r"\u0007", "v": r"\u000b", "\n": ""}


class Broken(ValueError):
    """A call can't be read. `problem` is what the model is told."""

    def __init__(self, problem: str = wording.MALFORMED) -> None:
        self.problem = problem


def problem_of(error: Exception) -> str:
    """What the model is told of a call whose reading raised `error`."""
    if isinstance(error, RecursionError):
        return wording.TOO_LARGE
    return error.problem if isinstance(error, Broken) else wording.MALFORMED


class Notation(Struct, frozen=True, dict=True):
    """How a notation differs from JSON, as patterns.

    Attributes:
        string: A string, with its quotes.
        key: A key without quotes, named `key`, and its separator.
        python: Whether it has tuples and Python's escapes.
    """

    string: str
    key: str = "(?P<key>(?!))"
    python: bool = False

    @cached_property
    def to_bracket(self) -> re.Pattern[str]:
        """Passes over strings and all else that can't end a value, and captures what is next."""
        apostrophe = r"(?<=\w)(?<!\br)'"
        plain = r"""[^][(){}"'<`]++"""
        string = rf'(?!(?<=\d)")(?:{self.string})'
        return re.compile(rf"(?:{plain}|{apostrophe}|{string})*+(.?)", re.DOTALL)

    @cached_property
    def foreign(self) -> re.Pattern[str]:
        """Matches each token that JSON may spell otherwise."""
        tokens = rf"(?P<string>{self.string})|{self.key}|True|False|None|,(?=\s*+[])}}])"
        python = rf"|r(?P<raw>{self.string})|[()]|{_NUMBER_MARKS}"
        return re.compile(tokens + python * self.python, re.DOTALL)


JSON = Notation(_QUOTED)
PYTHON = Notation(_PYTHON_QUOTED, key=r"(?<![\w-])(?P<key>[\w-]++)\s*+=", python=True)
GEMMA = Notation(f"{_GEMMA_QUOTED}|{_QUOTED}", key=r"(?<![\w$@.-])(?P<key>[\w$@.-]++)\s*+:")


def extent(text: str, start: int, notation: Notation) -> tuple[int, str | None]:
    """Where the value that opens at `start` ends, or where it goes wrong and the problem."""
    depth = 0
    for step in notation.to_bracket.finditer(text, start):
        found = step[1]
        if found in {"{", "[", "("}:
            if found == "{" and depth and _starts_afresh(step[0]):
                return step.start(1), wording.MALFORMED
            depth += 1
            if depth > MAX_DEPTH:
                return step.end(), wording.TOO_LARGE
        elif found in {"}", "]", ")"}:
            depth -= 1
            if depth == 0:
                return step.end(), wording.TOO_LARGE if step.end() - start > MAX_LENGTH else None
        elif found in {"<", "`"} or (found == '"' and text[step.start(1) - 1].isdigit()):
            return step.start(1), wording.MALFORMED
        else:
            break
    return len(text), wording.CUT_OFF


def decode(source: str, notation: Notation = JSON) -> Any:
    """The value that `source` spells, or a `ValueError`. `extent` has vouched for its depth."""
    try:
        return _decode_json(source)
    except json.JSONDecodeError:
        source = _ungrouped(source) if notation.python and "(" in source else source
        return _decode_json(notation.foreign.sub(partial(_respell, notation), source))


def decode_text(text: str) -> Any:
    """The value of a text that is loose JSON and nothing else, or a `ValueError`."""
    text = text.strip()
    if text.startswith(("{", "[")) and (problem := extent(text, 0, JSON)[1]):
        raise Broken(wording.MALFORMED if problem == wording.CUT_OFF else problem)
    return decode(text)


def _ungrouped(source: str) -> str:
    """Python without the parentheses that only group. A tuple is empty, or has its own comma."""
    characters = list(source)
    groups: list[int | None] = []  # For each open bracket, where it is if it may only group.
    for token in re.finditer(rf"(?s){_PYTHON_QUOTED}|\(\s*+\)|[][(){{}},]", source):
        if token[0] in ("(", "[", "{"):
            groups.append(token.start() if token[0] == "(" else None)
        elif token[0] == "," and groups:
            groups[-1] = None
        elif token[0] in (")", "]", "}") and groups:
            start = groups.pop()
            if start is not None and token[0] == ")":
                characters[start] = characters[token.start()] = " "
    return "".join(characters)


def _starts_afresh(passed: str) -> bool:
    """Whether a brace stands apart where no member can start, as after a value left open."""
    return passed.endswith(("\n{", " {")) and passed[:-1].rstrip()[-1:] not in ",:="


def _respell(notation: Notation, token: re.Match[str]) -> str:
    match token.lastgroup:
        case "key":
            return f'"{token["key"]}":'
        case "point":
            return ".0" if token.string[token.start() - 1].isdigit() else "0."
        case "raw":
            return json.dumps(_unquoted(token["raw"]))
        case "string" if token[0].startswith("<"):
            return json.dumps(_unquoted(token[0]))
        case "string":
            python = notation.python or token[0].startswith("'")
            escape = _python_escape if python else _json_escape
            escapes = r'(?s)\\(?:x[\da-fA-F]{2}|U[\da-fA-F]{8}|[0-7]{1,3}|.)|"'
            return f'"{re.sub(escapes, escape, _unquoted(token[0]))}"'
    return _RESPELLED.get(token[0], "")


def _unquoted(string: str) -> str:
    quote = next(filter(string.startswith, (*GEMMA_QUOTES, '"""', "'''", '"', "'")))
    return string[len(quote) : -len(quote)]


def _json_escape(escape: re.Match[str]) -> str:
    return "'" if escape[0] == r"\'" else escape[0]


def _python_escape(escape: re.Match[str]) -> str:
    code = escape[0][1:]
    if code in {"", '"', "\\", "b", "f", "n", "r", "t", "u"}:
        return "\\" + (code or '"')
    if code[0] in "01234567":
        return f"\\u{int(code, 8):04x}"
    if len(code) > 1:
        return json.dumps(chr(min(int(code[1:], 16), 0x110000)))[1:-1]
    return "'" if code == "'" else _PYTHON_ESCAPES.get(code, "\\\\" + code)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        raise Broken
    return members


_decode_json = json.JSONDecoder(strict=False, object_pairs_hook=_without_repeats).decode
