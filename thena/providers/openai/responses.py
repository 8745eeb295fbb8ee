"""OpenAI's Responses API, with nothing stored on the server."""

import re
from dataclasses import dataclass
from operator import methodcaller
from typing import Any

import msgspec
from msgspec import Struct, field

from thena.providers.base import ChatRequest
from thena.providers.http.encoding import encode
from thena.providers.http.faults import reported, unreadable
from thena.providers.openai.chat_reader import NO_DETAILS, CacheDetails
from thena.providers.openai.common import (
    SHARED_KEYS,
    TRY_EXTRA_BODY,
    OpenAIProvider,
    OpenAIWire,
    function,
    tool_choice,
)
from thena.providers.settings import refuse_unsendable
from thena.providers.wire.attachments import url_of
from thena.providers.wire.calls import Function, WireCall, once_each
from thena.providers.wire.history import Round
from thena.providers.wire.part_order import Part, filled
from thena.providers.wire.provider import Body
from thena.providers.wire.reader import Event, Reader, Text, finish_of
from thena.values.messages import Message, ToolCall

_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")
_THINKING_EVENTS = ("response.reasoning_summary_text.delta", "response.reasoning_text.delta")
_THOUGHT_ENDS = ("response.reasoning_summary_text.done", "response.reasoning_text.done")
_REBUILT = ("content", "name", "arguments", "call_id")

_call_id, _phase = methodcaller("get", "call_id"), methodcaller("get", "phase")


class _Text(Struct, gc=False):
    text: str | None = None
    refusal: str | None = None


class _Item(Struct, gc=False):
    """The fields that we read of a message, a function call or reasoning."""

    content: list[_Text] | None = None
    summary: list[_Text] | None = None
    call_id: str | None = None
    name: str | None = None
    arguments: Any = None


class _Usage(Struct, gc=False):
    input_tokens: int | None = None
    output_tokens: int | None = None
    input_tokens_details: CacheDetails | None = None


class _Response(Event, gc=False):
    status: str | int | None = None
    output: list[Body] | None = None
    usage: _Usage | None = None
    incomplete_details: Body | None = None


class _Event(_Response, gc=False):
    """An event of a stream or, with no `type`, a whole response."""

    type: str | None = None
    delta: Any = None
    item: Body | None = None
    response: _Response | None = None
    code: Any = None
    message: Any = None


class _ResponsesReader(Reader):
    decoder = msgspec.json.Decoder(_Event)
    _done: list[Body] = field(default_factory=list)
    _parts: list[Part] = field(default_factory=list)

    def take(self, event: _Event) -> None:
        kind, delta = event.type, event.delta
        if delta and isinstance(delta, str):
            if kind in ("response.output_text.delta", "response.refusal.delta"):
                self.text.add(delta)
            elif kind in _THINKING_EVENTS:
                self.reasoning.add(delta)
        elif kind == "response.output_item.done" and event.item:
            self._done.append(event.item)
            self.reasoning.end_paragraph()
        elif kind in _LAST_EVENTS and event.response:
            self._take_response(event.response, kind.removeprefix("response."))
        elif kind is None and (event.output is not None or event.status):
            self._take_response(event, str(event.status or "completed"))
        elif kind in _THOUGHT_ENDS:
            self.reasoning.end_paragraph()
        elif kind == "error" or (kind is None and event.message):
            raise reported({"message": event.message, "code": event.code})

    def close(self) -> Any:
        return {"parts": self._parts} if self._parts else None

    def _take_response(self, response: _Response, status: str) -> None:
        if response.status not in (None, "completed", "in_progress"):
            status = str(response.status)
        if response.error or status not in ("completed", "incomplete"):
            raise reported(response.error or f"the response is {status}")
        self.ended, self.model = True, response.model
        if response.output is None and not (self._done or self.text.pieces):
            return
        usage = response.usage or _Usage()
        cache = usage.input_tokens_details or NO_DETAILS
        self.count(
            usage.input_tokens, usage.output_tokens, cache.cached_tokens, cache.cache_write_tokens
        )
        self.finish = finish_of(str((response.incomplete_details or {}).get("reason") or ""))
        # Ollama and llama-server call a response completed even when the cap has cut it.
        is_capped = (usage.output_tokens or 0) == self.request.sampling.max_tokens
        if self.finish == "stop" and (is_capped or status == "incomplete"):
            self.finish = "length"
        # An item that the cap cut off is in the final output alone.
        done, final = once_each(self._done, _call_id), once_each(response.output or [], _call_id)
        self._take_output(max(done, final, key=len))

    def _take_output(self, output: list[Body]) -> None:
        texts, thoughts = [], []
        has_answer = "final_answer" in map(_phase, output)
        for fields in output:
            kind = fields.get("type")
            kept = {key: value for key, value in fields.items() if key not in _REBUILT}
            if fields.get("status") == "incomplete" and self.finish == "stop":
                self.finish = "length"
            if kind == "function_call":
                item = _item(fields)
                self.calls.append(WireCall(item.call_id, Function(item.name, item.arguments)))
                self._parts.append({"fields": kept, "call": True})
            elif kind == "message" and not (has_answer and fields.get("phase") == "commentary"):
                content = _item(fields).content or []
                if any(part.refusal for part in content):
                    self.finish = "refusal"
                texts.append("".join(part.text or part.refusal or "" for part in content))
                self._parts.append({"fields": kept, "length": len(texts[-1])})
            else:
                if kind == "reasoning":
                    item = _item(fields)
                    thoughts += [part.text or "" for part in item.summary or item.content or ()]
                self._parts.append({"fields": fields})
        if any(thoughts) and not self.reasoning.whole():
            self.reasoning.add("\n\n".join(thoughts))
        if any(texts):
            if self.text.whole():  # The listener has had the deltas, but the final text counts.
                self.text = Text(None)
            self.text.add("".join(texts))


class _ResponsesWire(OpenAIWire):
    path, reader = "/responses", _ResponsesReader
    call_ids = re.compile(".{1,64}")

    def request(self, chat: ChatRequest, system: str, items: list[Any]) -> Body:
        body = {**self.settings(chat), "input": items}
        return {**body, "instructions": system} if system else body

    def _settings(self, chat: ChatRequest) -> Body:
        sampling, format = chat.sampling, self.output_format(chat.output_schema)
        sendable = *SHARED_KEYS, "temperature", "top_p"
        refuse_unsendable(sampling, sendable, self.provider, TRY_EXTRA_BODY)
        return {
            "store": False,
            "include": ["reasoning.encrypted_content"] if self.vendor.may_reason else None,
            "text": format and {"format": {"type": "json_schema", **format}},
            "temperature": sampling.temperature,
            "top_p": sampling.top_p,
            "max_output_tokens": sampling.max_tokens,
            "reasoning": sampling.reasoning and {"effort": sampling.reasoning},
            "tool_choice": tool_choice(chat, lambda name: {"name": name}),
            "tools": [{"type": "function", **function(t), "strict": False} for t in chat.tools],
        }

    def items(self, round: Round) -> list[Any]:
        items = _assistant(round.assistant) if round.assistant else []
        for result in round.results:
            id, output = result.tool_call_id, _content(result)
            items.append({"type": "function_call_output", "call_id": id, "output": output})
        if round.user:
            items.append({"type": "message", "role": "user", "content": _content(round.user)})
        return items


@dataclass(frozen=True, repr=False)
class OpenAIResponses(OpenAIProvider):
    """OpenAI's Responses API, which its current models need for tools.

    Nothing is stored on the server: encrypted reasoning travels in the history instead.

    `extra_body={"store": True}` has it stored after all. Commentary before a final answer is
    streamed, but is no part of the answer. A reply of exactly `max_tokens` tokens counts as cut,
    since local servers call it complete. It takes every kind of picture and document, and asks for
    typed answers as `OpenAIChat` does.
    """

    _speaks = _ResponsesWire


def _item(fields: Body) -> _Item:
    try:
        return msgspec.convert(fields, _Item)
    except msgspec.ValidationError as problem:
        raise unreadable(encode(fields), problem) from None


def _assistant(message: Message) -> list[Body]:
    """The output items again. Reasoning and the ids around it go back all together or not at all.

    The server refuses reasoning that it can't decrypt or that has lost the item after it, and
    an item's id without the reasoning before it. Reasoning in plain text depends on nothing.
    """
    parts = filled(message)
    while parts and parts[-1][0].get("type") == "reasoning":
        parts.pop()
    is_intact = not any(value == "" or _is_unreadable(fields) for fields, value in parts)
    items = []
    for fields, value in parts:
        if not (is_intact or _stands_alone(fields)):
            if not value:
                continue
            fields = {key: fields[key] for key in ("phase", "namespace") if fields.get(key)}
        if value is None:
            items.append(fields)
        elif isinstance(value, ToolCall):
            call = {"call_id": value.id, "name": value.name}
            arguments = encode(value.arguments).decode()
            items.append({**fields, "type": "function_call", **call, "arguments": arguments})
        else:
            output = [{"type": "output_text", "text": value, "annotations": []}]
            content = output if "id" in fields else value
            items.append({**fields, "type": "message", "role": "assistant", "content": content})
    return items


def _stands_alone(fields: Body) -> bool:
    kind = fields.get("type")
    return kind == "compaction" or (kind == "reasoning" and bool(fields.get("content")))


def _is_unreadable(fields: Body) -> bool:
    """Whether an item is reasoning that only a server that had stored it could read."""
    is_held = fields.get("encrypted_content") or fields.get("content")
    return fields.get("type") == "reasoning" and not is_held


def _content(message: Message) -> str | list[Body]:
    """What a user or a tool said: its text alone, or a part for that and for each of its media."""
    if not (message.images or message.files):
        return message.content
    parts = [{"type": "input_text", "text": message.content}] if message.content else []
    for image in message.images:
        parts.append({"type": "input_image", "image_url": url_of(image), "detail": "auto"})
    for file in message.files:
        held = {"filename": file.name, "file_data": url_of(file)}
        parts.append({"type": "input_file", **({"file_url": file.url} if file.url else held)})
    return parts
