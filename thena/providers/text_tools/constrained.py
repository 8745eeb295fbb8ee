"""The JSON object that holds a reply in the constrained mode.

    {"get_weather": {"city": "Oslo"}}
    {"answer": "It is snowing."}

Its one key is the model's first word, so it chooses among the tools and an answer in one step.
"""

import json
import re
from collections.abc import Callable, Mapping, Sequence

from msgspec import Struct

from thena import wording
from thena.parsing.scanner import Markup, Scanner
from thena.schema.refs import Schema, map_subschemas, unused_name
from thena.text import encodable
from thena.values.messages import ToolCall, ToolSpec

_OPENING = re.compile(r'\s*+(?:```(?:json)?\s*+)?\{\s*+"(?P<key>[^"\\]*+)"\s*+:\s*+')
_MAX_OPENING = 200  # How far into a stream the opening is looked for.

# The inside of a JSON string, short of an escape or a surrogate pair that is not yet whole.
_CHARACTERS = re.compile(
    r'(?:[^"\\]++|\\["\\/bfnrt]|\\u(?![dD][89abAB]..(?:\\(?:u.{0,3})?)?\Z)[0-9a-fA-F]{4})*+'
)
_LONGEST_ESCAPE = len(r"\ud83d\ude00")

# What follows those characters in an answer that is whole, and in one that was cut off.
_CLOSING = re.compile(r'"\s*+\}')
_CUT_CLOSING = re.compile(r'"\s*+|(?:\\(?:u[0-9a-fA-F]{0,4})?){0,2}')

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


def envelope_schema(choices: Mapping[str, Schema]) -> Schema:
    """The schema of an object with exactly one of these keys, and a value that fits it."""
    definitions: Schema = {}
    branches = [
        {
            "type": "object",
            "properties": {key: _nested(schema, f"choice{index}", definitions)},
            "required": [key],
            "additionalProperties": False,
        }
        for index, (key, schema) in enumerate(choices.items())
    ]
    whole: Schema = {"type": "object", "anyOf": branches}
    return {**whole, "$defs": definitions} if definitions else whole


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
    opening = _OPENING.match(text)
    if opening is None:
        return None
    key, value = opening["key"], text[opening.end() :]
    if key == answer_key(tools):
        return _json_answer(value) if typed else _text_answer(value)
    if value.startswith("{") and any(tool.name == key for tool in tools):
        # As explicit markup, a call that is cut off, malformed or too large comes back as failed.
        scanner, marker = Scanner(tools), f'<tool_call>{{"name": "{key}", "arguments": '
        found = scanner.close(marker + _unfenced(value))
        calls = (*found.calls, *found.failed)
        first, *rest = scanner.parts or [""]
        if not isinstance(first, Markup) or found.content.startswith("{"):
            return Opened(calls=calls + BROKEN)
        envelope = Markup(opening[0] + first.removeprefix(marker))
        envelope.calls = first.calls
        return Opened(calls=calls, parts=(envelope, *rest))
    return None


def enveloped_in(text: str, tools: Sequence[ToolSpec]) -> list[str]:
    """The tools whose envelope starts a line of some prose."""
    keys = set(re.findall(r'(?m)^\{\s*+"([\w-]++)"\s*+:\s*+\{', text))
    return [tool.name for tool in tools if tool.name in keys]


def _json_answer(value: str) -> Opened:
    value = _unfenced(value)
    return Opened(value.removesuffix("}").rstrip(), cut=not value.endswith("}"))


def _text_answer(value: str) -> Opened:
    if not value.startswith('"'):
        return Opened(calls=BROKEN)
    answer, rest = _split_string(value[1:])
    if _CLOSING.fullmatch(_unfenced(rest)):
        return Opened(answer)
    return Opened(answer, cut=True) if _CUT_CLOSING.fullmatch(rest) else Opened(calls=BROKEN)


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
        opening = _OPENING.match(text)
        if opening and opening["key"] == self._key and text.startswith('"', opening.end()):
            self._read = self._read_answer
            self._read(text[opening.end() + 1 :])
        elif text.lstrip()[:1] not in ("", "{", "`"):
            self._read = self._on_text
            self._read(text)
        elif len(text) > _MAX_OPENING:
            self._read = None
        else:
            self._pending = text

    def _read_answer(self, text: str) -> None:
        answer, self._pending = _split_string(text)
        if len(self._pending) > _LONGEST_ESCAPE:
            self._read = None
        if answer:
            self._on_text(answer)
