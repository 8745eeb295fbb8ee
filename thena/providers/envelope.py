"""The JSON object that holds a reply in the constrained mode.

    {"tool": "get_weather", "arguments": {"city": "Oslo"}}
    {"tool": "none", "answer": "It is snowing."}

Both start with the same key, so the model's first choice is a plain one: which tool, if any.
"""

import json
import re
from collections.abc import Callable, Sequence
from typing import Any

from msgspec import Struct

from thena.parsing import rescue
from thena.values import wording
from thena.values.messages import ToolCall, ToolSpec
from thena.values.references import Schema, map_subschemas
from thena.values.text import encodable

NO_TOOL = "none"

# An answer's opening is looked for in this many characters of a stream.
_MAX_OPENING = 200

_FENCE = r"\s*+(?:```(?:json)?\s*+)?"
_CHOICE = rf'\s*+"tool"\s*+:\s*+"{NO_TOOL}"\s*+'
_CALL_OPENING = re.compile(rf'{_FENCE}(?=\{{\s*+"(?:tool|arguments)"\s*+:)')
_ANSWER_OPENING = re.compile(rf'{_FENCE}\{{(?P<choice>{_CHOICE},)?\s*+"answer"\s*+:\s*+')
_ANSWER_CLOSING = re.compile(rf'"\s*+(?:,{_CHOICE})?\}}')
_CUT_OPENING = re.compile(rf'{_FENCE}\{{\s*+(?:"\w*+"?\s*+)?')
_CUT_CLOSING = re.compile(r'"\s*+|(?:\\(?:u[0-9a-fA-F]{0,4})?){0,2}')
# The inside of a JSON string, short of an escape or a surrogate pair that is not yet whole.
_CHARACTERS = re.compile(
    r'(?:[^"\\]++|\\["\\/bfnrt]|\\u(?![dD][89abAB]..(?:\\(?:u.{0,3})?)?\Z)[0-9a-fA-F]{4})*+'
)
_LONGEST_ESCAPE = len(r"\ud83d\ude00")


class Opened(Struct, frozen=True):
    """What an envelope held: calls, or else an answer, which is `cut` if it never ended."""

    answer: str = ""
    calls: tuple[ToolCall, ...] = ()
    cut: bool = False


_BROKEN = Opened(calls=(ToolCall("", "", {}, "rescued", wording.BROKEN_REPLY),))


def write_call(name: str, arguments: dict[str, Any]) -> str:
    """The envelope of a call."""
    return json.dumps({"tool": name, "arguments": arguments}, ensure_ascii=False)


def write_answer(answer: Any) -> str:
    """The envelope of an answer."""
    return json.dumps({"tool": NO_TOOL, "answer": answer}, ensure_ascii=False)


def envelope_schema(tools: Sequence[ToolSpec], output: Schema | None) -> Schema:
    """The schema that admits a call to one of `tools`, or an answer that fits `output`."""
    definitions: Schema = {}
    choices = [(tool.name, "arguments", tool.schema) for tool in tools]
    choices.append((NO_TOOL, "answer", {"type": "string"} if output is None else output))
    branches = [
        {
            "type": "object",
            "properties": {
                "tool": {"type": "string", "enum": [name]},
                key: _nested(schema, f"choice{index}", definitions),
            },
            "required": ["tool", key],
            "additionalProperties": False,
        }
        for index, (name, key, schema) in enumerate(choices)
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
    if answer := _ANSWER_OPENING.match(text):
        if typed and not answer["choice"]:
            return None  # Here "answer" is a field of the output type.
        value = text[answer.end() :]
        return _json_answer(value) if typed or not value.startswith('"') else _text_answer(value)
    if call := _CALL_OPENING.match(text):
        # As explicit markup, a call that is cut off, malformed or unknown comes back as failed.
        found = rescue(f"<tool_call>{_unfenced(text[call.end() :])}", tools)
        return Opened(calls=(*found.calls, *found.failed) or _BROKEN.calls)
    return _BROKEN if _CUT_OPENING.fullmatch(text) else None


def _json_answer(value: str) -> Opened:
    value = _unfenced(value)
    return Opened(value.removesuffix("}").rstrip(), cut=not value.endswith("}"))


def _text_answer(value: str) -> Opened:
    answer, rest = _split_string(value[1:])
    if _ANSWER_CLOSING.fullmatch(_unfenced(rest)):
        return Opened(answer)
    return Opened(answer, cut=True) if _CUT_CLOSING.fullmatch(rest) else _BROKEN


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

    def __init__(self, on_text: Callable[[str], None], *, typed: bool) -> None:
        self._on_text = on_text
        self._typed = typed
        self._pending = ""
        self._read: Callable[[str], None] | None = self._read_opening

    def feed(self, chunk: str) -> None:
        """Take the next piece of the reply."""
        if self._read:
            text, self._pending = self._pending + chunk, ""
            self._read(text)

    def _read_opening(self, text: str) -> None:
        opening = _ANSWER_OPENING.match(text)
        if opening and not self._typed and text.startswith('"', opening.end()):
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
