"""A request for a model that is sent no tools: they, the calls and the results become text."""

import json
from bisect import bisect_right
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Literal, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from thena.providers.base import ChatRequest
from thena.providers.envelope import envelope_schema, write_answer, write_call
from thena.providers.signatures import signature
from thena.values import wording
from thena.values.messages import Message, ToolSpec
from thena.values.prefixes import shared_prefix
from thena.values.references import Schema

TextMode: TypeAlias = Literal["prompt", "constrained"]


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


class _Style(Struct, frozen=True):
    """How a model is asked to write, which is also how it is shown what it wrote."""

    instructions: str
    call: Callable[[str, dict[str, object]], str]
    answer: Callable[[str], str] = str


_STYLES = {
    "prompt": _Style(
        wording.PROMPT_TOOLS,
        lambda name, given: f"<tool_call>{_json({'name': name, 'arguments': given})}</tool_call>",
    ),
    "constrained": _Style(wording.CONSTRAINED_TOOLS, write_call, write_answer),
}
# An agent without tools would copy a format that it saw, so it reads of calls in plain words.
_NARRATED = _Style(
    "", lambda name, given: wording.PAST_CALL.format(name=name, arguments=_json(given))
)


def with_output_schema(request: ChatRequest) -> ChatRequest:
    """A native request whose system message asks for typed output.

    Beside tools the schema is not enforced, since that would stop local servers from calling them.
    """
    prompt, history = _split(request.messages)
    system = _system(prompt, _output_instructions(request.output_schema))
    enforced = None if request.tools else request.output_schema
    return replace(request, messages=system + history, output_schema=enforced)


def with_tools_as_text(request: ChatRequest, mode: TextMode) -> ChatRequest:
    """The request in a text mode. Only what is new in its history is rendered."""
    tools, output = request.tools, request.output_schema
    style = _STYLES[mode] if tools else _NARRATED
    prompt, history = _split(request.messages)
    system = _system(prompt, _tool_instructions(style, tools), _output_instructions(output))
    if style not in request.memo:
        request.memo[style] = _Transcript(style)
    messages = (*system, *request.memo[style].render(history))
    if tools:
        output = envelope_schema(tools, output) if mode == "constrained" else None
    return replace(request, messages=messages, tools=(), output_schema=output)


def _split(messages: tuple[Message, ...]) -> tuple[str, tuple[Message, ...]]:
    if messages and messages[0].role == "system":
        return messages[0].content, messages[1:]
    return "", messages


def _system(*parts: str) -> tuple[Message, ...]:
    text = "\n\n".join(filter(None, parts))
    return (Message("system", text),) if text else ()


def _output_instructions(schema: Schema | None) -> str:
    return "" if schema is None else wording.OUTPUT_SCHEMA.format(schema=_json(schema))


def _tool_instructions(style: _Style, tools: Sequence[ToolSpec]) -> str:
    return style.instructions.format(tools="\n".join(map(signature, tools)))


class _Transcript:
    """A history as text. Results speak as the user, and join the user's message beside them,
    since some chat templates refuse two in a row.
    """

    def __init__(self, style: _Style) -> None:
        self._style = style
        self._history: tuple[Message, ...] = ()
        self._rendered: list[Message] = []
        self._ends: list[int] = []  # Where in the history each rendered message ends.

    def render(self, history: tuple[Message, ...]) -> list[Message]:
        kept = bisect_right(self._ends, shared_prefix(self._history, history))
        end = self._ends[kept - 1] if kept else 0
        if 0 < end < len(history) and _from_user(history[end - 1]) and _from_user(history[end]):
            kept -= 1
            end = self._ends[kept - 1] if kept else 0
        del self._rendered[kept:], self._ends[kept:]
        for from_user, run in groupby(history[end:], _from_user):
            for group in [list(run)] if from_user else [[message] for message in run]:
                end += len(group)
                self._rendered.append(_heard(group) if from_user else self._said(*group))
                self._ends.append(end)
        self._history = history
        return self._rendered

    def _said(self, message: Message) -> Message:
        if message.role != "assistant":
            return message
        calls = [self._style.call(call.name, call.arguments) for call in message.tool_calls]
        if calls:
            text = "\n".join(filter(None, [message.content, *calls]))
        else:
            text = self._style.answer(message.content)
        # A provider may send `opaque` in place of the text, so a rewritten message has none.
        return message if text == message.content else Message("assistant", text)


def _from_user(message: Message) -> bool:
    return message.role in ("user", "tool")


def _heard(messages: Sequence[Message]) -> Message:
    text = "\n\n".join(_result(m) if m.role == "tool" else m.content for m in messages)
    return Message("user", text, images=[image for m in messages for image in m.images])


def _result(message: Message) -> str:
    sentence = wording.PAST_ERROR if message.is_error else wording.PAST_RESULT
    return sentence.format(name=message.name, content=message.content)
