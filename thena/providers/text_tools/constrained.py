"""The JSON that holds a reply in the constrained mode.

    [{"get_weather": {"city": "Oslo"}}, {"get_weather": {"city": "Rome"}}]
    "It is snowing."
    {"answer": {"snow_cm": 12}}

These are calls, an answer and typed output. The first character chooses between calls and words, as
it does in a free reply: a tiny model chooses far worse between two keys. Where a server ignores the
schema, a lone call without its list and words under the key are read too.
"""

import json
import re
from collections.abc import Callable, Sequence

from msgspec import Struct

from thena import wording
from thena.parsing.cursor import Place
from thena.parsing.formats import DEFAULT_PARSERS, built_in
from thena.parsing.json_calls import keyed_calls
from thena.parsing.parser import Call
from thena.parsing.scanner import Markup, Scanner
from thena.schema.refs import Schema, map_subschemas, unused_name
from thena.text import encodable
from thena.values.messages import ToolCall, ToolSpec

_FIRST_KEY = r'(?P<list>\[\s*+)?\{\s*+"(?P<key>[^"\\]*+)"\s*+:\s*+'
_OPENING = re.compile(rf"\s*+(?:```(?:json)?\s*+)?(?P<json>{_FIRST_KEY})")
_MAY_OPEN = re.compile(r"\s*+(?:[{`]|\[\s*+\{|\[?\s*+\Z)")
_QUOTE = re.compile(r'\s*+"')
_MARKER = "<envelope>"  # Put before an envelope's calls, for the scanner to read them as markup.
_MAX_OPENING = 200  # How far into a stream the opening is looked for.

# The inside of a JSON string, short of an escape or a surrogate pair that is not yet whole.
_CHARACTERS = re.compile(
    r'(?:[^"\\]++|\\["\\/bfnrt]|\\u(?![dD][89abAB]..(?:\\(?:u.{0,3})?)?\Z)[0-9a-fA-F]{4})*+'
)
_LONGEST_ESCAPE = len(r"\ud83d\ude00")
_CUT_ESCAPE = re.compile(r"(?:\\(?:u[0-9a-fA-F]{0,4})?){1,2}")

BROKEN = (ToolCall("", "", {}, "rescued", wording.BROKEN_REPLY),)


class Opened(Struct, frozen=True):
    """What an envelope held: calls, or else an answer, which is `cut` if it never ended.

    `parts` are the calls as they were written, and any prose that follows them.
    """

    answer: str = ""
    calls: tuple[ToolCall, ...] = ()
    cut: bool = False
    parts: Sequence[str] = ()


def answer_key(tools: Sequence[ToolSpec]) -> str:
    """The key of an answer, which must be no tool's name."""
    return unused_name("answer", {tool.name for tool in tools})


def answer_schema(tools: Sequence[ToolSpec], output: Schema | None) -> Schema:
    """The schema of an answer in words, or else of one that fits `output`."""
    if output is None:
        return {"type": "string"}
    definitions: Schema = {}
    keyed = _keyed(answer_key(tools), _nested(output, "output", definitions))
    return {**keyed, "$defs": definitions}


def envelope_schema(tools: Sequence[ToolSpec], answer: Schema | None) -> Schema:
    """The schema of a list of calls of `tools`, or else of the `answer`, if one is allowed."""
    answer = dict(answer or {})
    definitions: Schema = answer.pop("$defs", {})
    calls = [
        _keyed(tool.name, _nested(tool.schema, f"choice{index}", definitions))
        for index, tool in enumerate(tools)
    ]
    listing = {"type": "array", "minItems": 1, "items": {"anyOf": calls}} if calls else {}
    whole = {"anyOf": [choice for choice in (listing, answer) if choice]}
    return {**whole, "$defs": definitions} if definitions else whole


def _keyed(key: str, value: Schema) -> Schema:
    closed = {"required": [key], "additionalProperties": False}
    return {"type": "object", "properties": {key: value}, **closed}


def _nested(root: Schema, label: str, definitions: Schema) -> Schema:
    """`root` as a part of a larger schema, to whose `definitions` it adds what it refers to."""

    def relabelled(schema: Schema) -> Schema:
        schema = map_subschemas(schema, relabelled)
        reference = schema.get("$ref", "")
        if reference.startswith("#/$defs/"):
            schema["$ref"] = reference.replace("#/$defs/", f"#/$defs/{label}_", 1)
        elif reference.startswith("#"):
            schema["$ref"] = f"#/$defs/{label}{reference[1:]}"
            definitions[label] = body
        return schema

    body: Schema = {}
    body.update(relabelled(root))
    body.pop("$schema", None)
    definitions.update({f"{label}_{name}": part for name, part in body.pop("$defs", {}).items()})
    return body


def open_envelope(text: str, tools: Sequence[ToolSpec], *, typed: bool) -> Opened | None:
    """What `text` holds, or `None` if it is no envelope. A `typed` answer stays JSON."""
    if _QUOTE.match(text) and not typed:
        return _text_answer(text.lstrip(), "")  # Or else prose, which starts with a quotation.
    opening = _OPENING.match(text)
    if opening is None:
        return None
    key, value = opening["key"], _unfenced(text[opening.end() :])
    if key == answer_key(tools):
        closers = "}]" if opening["list"] else "}"
        answer = _json_answer(value, closers) if typed else _text_answer(value, closers)
        return answer or Opened(calls=BROKEN)
    if not (value.startswith("{") and any(tool.name == key for tool in tools)):
        return None
    # As explicit markup, calls that are cut off, malformed or too large come back as one failure.
    scanner = Scanner(tools, _PARSERS)
    found = scanner.close(_MARKER + opening["json"] + value)
    calls = (*found.calls, *found.failed)
    first, *rest = scanner.parts or [""]
    if not isinstance(first, Markup) or starts_an_envelope(found.content.lstrip(",")):
        return Opened(calls=calls + BROKEN)
    envelope = Markup(text[: opening.start("json")] + first.removeprefix(_MARKER))
    envelope.calls = first.calls
    return Opened(calls=calls, parts=(envelope, *rest))


def _read_calls(place: Place) -> list[Call]:
    if opening := _OPENING.match(place.text, place.at):
        place.tool = opening["key"]
    return keyed_calls(place.json(), place.tools) or place.fail(wording.MALFORMED)


_PARSERS = (built_in("envelope", (_MARKER,), _read_calls), *DEFAULT_PARSERS)


def starts_an_envelope(text: str) -> bool:
    """Whether a text begins as an envelope does, and as prose does not."""
    return re.match(r"\s*+(?:\[\s*+)?\{|\s*+\[\s*+\]?\s*+\Z", text) is not None


def enveloped_in(text: str, tools: Sequence[ToolSpec]) -> list[str]:
    """The tools whose envelope starts a line of some prose."""
    keys = set(re.findall(r'(?m)^(?:\[\s*+)?\{\s*+"([\w-]++)"\s*+:\s*+\{', text))
    return [tool.name for tool in tools if tool.name in keys]


def _json_answer(value: str, closers: str) -> Opened:
    for closer in reversed(closers):
        if not value.endswith(closer):
            return Opened(value, cut=True)
        value = value[:-1].rstrip()
    return Opened(value)


def _text_answer(value: str, closers: str) -> Opened | None:
    if not value.startswith('"'):
        return None
    answer, rest = _split_string(value[1:])
    closing, whole = "".join(rest.split()), f'"{closers}'
    if whole.startswith(closing) or _CUT_ESCAPE.fullmatch(rest):
        return Opened(answer, cut=closing != whole)
    return None


def _unfenced(text: str) -> str:
    return text.rstrip().removesuffix("```").rstrip()


def _split_string(written: str) -> tuple[str, str]:
    """The text of a JSON string as far as it can be read, and what follows that."""
    end = len(_CHARACTERS.match(written)[0])  # type: ignore[index]  # It matches "" too.
    return encodable(json.loads(f'"{written[:end]}"', strict=False)), written[end:]


class AnswerStream:
    """Passes on the text of an answer as its envelope arrives, and prose as it is.

    Other JSON is held back for good: only the whole reply tells what it is.
    """

    is_open = False  # Whether an answer's text has begun.

    def __init__(
        self, tools: Sequence[ToolSpec], on_text: Callable[[str], None], *, typed: bool
    ) -> None:
        self._key = None if typed else answer_key(tools)
        self._on_text = on_text
        self._pending = ""
        self._read: Callable[[str], None] | None = self._read_opening

    def feed(self, chunk: str) -> None:
        """Take the next piece of the reply."""
        if self._read:
            text, self._pending = self._pending + chunk, ""
            self._read(text)

    def _read_opening(self, text: str) -> None:
        opening, quote = _OPENING.match(text), _QUOTE.match(text)
        if quote and self._key:
            self.is_open, self._read = True, self._read_quoted
            self._read(text[quote.end() :])
        elif opening and opening["key"] == self._key and text.startswith('"', opening.end()):
            self.is_open, self._read = True, self._read_answer
            self._read(text[opening.end() + 1 :])
        elif not _MAY_OPEN.match(text):
            self._read = self._on_text
            self._read(text)
        elif len(text) > _MAX_OPENING:
            self._read = None
        else:
            self._pending = text

    def _read_quoted(self, text: str) -> None:
        self._read_answer(text)
        if self._pending.startswith('"') and self._pending[1:].strip():  # It was prose after all.
            self._read = self._on_text
            self._read(self._pending)
            self._pending = ""

    def _read_answer(self, text: str) -> None:
        answer, self._pending = _split_string(text)
        if len(self._pending) > _LONGEST_ESCAPE:
            self._read = None
        if answer:
            self._on_text(answer)
