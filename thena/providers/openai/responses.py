"""OpenAI's Responses API, with nothing stored on the server."""

from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec import Struct

from thena.providers.base import ChatRequest
from thena.providers.http.encoding import encode
from thena.providers.http.faults import reported, unreadable
from thena.providers.openai.common import OpenAIProvider
from thena.providers.settings import Sampling
from thena.providers.wire.calls import Function, WireCall
from thena.providers.wire.finishes import finish_of
from thena.providers.wire.history import Round, image_url
from thena.providers.wire.part_order import Part, filled, parts_of
from thena.providers.wire.reader import Event, Reader, Text
from thena.schema.refs import Schema
from thena.values.messages import Message, ToolCall, ToolSpec

_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")
_THINKING_EVENTS = ("response.reasoning_summary_text.delta", "response.reasoning_text.delta")
_REBUILT = ("content", "name", "arguments", "call_id")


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


class _InputDetails(Struct, gc=False):
    cached_tokens: int | None = None


class _Usage(Struct, gc=False):
    input_tokens: int | None = None
    output_tokens: int | None = None
    input_tokens_details: _InputDetails | None = None


class _Response(Event, gc=False):
    status: str | int | None = None
    output: list[dict[str, Any]] | None = None
    usage: _Usage | None = None
    incomplete_details: dict[str, Any] | None = None


class _Event(_Response, gc=False):
    """An event of a stream or, with no `type`, a whole response."""

    type: str | None = None
    delta: Any = None
    item: dict[str, Any] | None = None
    response: _Response | None = None
    code: Any = None
    message: Any = None


class _ResponsesReader(Reader):
    decoder = msgspec.json.Decoder(_Event)

    def __init__(self, request: ChatRequest) -> None:
        super().__init__(request)
        self._done: list[dict[str, Any]] = []
        self._parts: list[Part] = []

    def take(self, event: _Event) -> None:
        kind, delta = event.type, event.delta
        if delta and isinstance(delta, str):
            if kind in ("response.output_text.delta", "response.refusal.delta"):
                self.text.add(delta)
            elif kind in _THINKING_EVENTS:
                self.reasoning.add(delta)
        elif kind == "response.output_item.done" and event.item:
            self._done.append(event.item)
        elif kind in _LAST_EVENTS and event.response:
            self._take_response(event.response, kind.removeprefix("response."))
        elif kind is None and (event.output is not None or event.status):
            self._take_response(event, str(event.status or "completed"))
        elif kind == "error" or (kind is None and event.message):
            raise reported({"message": event.message, "code": event.code})

    def close(self) -> Any:
        return {"parts": self._parts} if self._parts else None

    def _take_response(self, response: _Response, status: str) -> None:
        if response.status not in (None, "completed", "in_progress"):
            status = str(response.status)
        if response.error or status not in ("completed", "incomplete"):
            raise reported(response.error or f"the response is {status}")
        self.ended, self.model = True, response.model or None
        if response.output is None and not (self._done or self.text.pieces):
            return
        usage = response.usage or _Usage()
        cached = (usage.input_tokens_details or _InputDetails()).cached_tokens
        self.count(usage.input_tokens, usage.output_tokens, cached)
        self.finish = finish_of(str((response.incomplete_details or {}).get("reason") or ""))
        # Ollama and llama-server call a response completed even when the cap has cut it.
        is_capped = (usage.output_tokens or 0) == self.request.sampling.max_tokens
        if self.finish == "stop" and (is_capped or status == "incomplete"):
            self.finish = "length"
        # An item that the cap cut off is in the final output alone.
        self._take_output(max(_once_each(self._done), _once_each(response.output or []), key=len))

    def _take_output(self, output: list[dict[str, Any]]) -> None:
        texts, thoughts = [], []
        has_answer = any(fields.get("phase") == "final_answer" for fields in output)
        for fields in output:
            kind = fields.get("type")
            if fields.get("status") == "incomplete" and self.finish == "stop":
                self.finish = "length"
            if kind == "function_call":
                item = _item(fields)
                self.calls.append(WireCall(item.call_id, Function(item.name, item.arguments)))
                self._parts.append({"fields": _without_content(fields), "call": True})
            elif kind == "message" and not (has_answer and fields.get("phase") == "commentary"):
                content = _item(fields).content or []
                if any(part.refusal for part in content):
                    self.finish = "refusal"
                texts.append("".join(part.text or part.refusal or "" for part in content))
                self._parts.append({"fields": _without_content(fields), "length": len(texts[-1])})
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


@dataclass(frozen=True, repr=False)
class OpenAIResponses(OpenAIProvider):
    """OpenAI's Responses API, which its current models need for tools.

    Nothing is stored on the server: encrypted reasoning travels in the history instead.
    """

    _draft = _ResponsesReader
    _chat_path = "/responses"

    def _conversation(self, request: ChatRequest, system: str, items: list[Any]) -> dict[str, Any]:
        return {"instructions": system, "input": items} if system else {"input": items}

    def _settings(
        self, sampling: Sampling, schema: Schema | None, streamed: bool
    ) -> dict[str, Any]:
        format = self._output_format(schema)
        may_reason = not self.model.startswith(("gpt-3", "gpt-4"))
        return {
            "store": False,
            "include": ["reasoning.encrypted_content"] if may_reason else None,
            "text": format and {"format": {"type": "json_schema", **format}},
            "temperature": sampling.temperature,
            "top_p": sampling.top_p,
            "max_output_tokens": sampling.max_tokens,
        }

    def _tool(self, tool: ToolSpec) -> Any:
        return {"type": "function", **self._function(tool), "strict": False}

    def _items(self, round: Round) -> list[Any]:
        items = _assistant(round.assistant) if round.assistant else []
        for result in round.results:
            id = result.tool_call_id
            items.append({"type": "function_call_output", "call_id": id, "output": result.content})
        if round.user:
            items.append({"type": "message", "role": "user", "content": _user_content(round.user)})
        return items

    def _takes_id(self, id: str, message: Message) -> bool:
        return 0 < len(id) <= 64


def _once_each(items: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """`items` without the calls that are sent again."""
    return list(
        {encode(item) if item.get("call_id") else id(item): item for item in items}.values()
    )


def _item(fields: dict[str, Any]) -> _Item:
    try:
        return msgspec.convert(fields, _Item)
    except msgspec.ValidationError as problem:
        raise unreadable(encode(fields), problem) from None


def _without_content(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if key not in _REBUILT}


def _assistant(message: Message) -> list[dict[str, Any]]:
    """The output items again. Reasoning and the ids around it go back all together or not at all.

    The server refuses reasoning that it can't decrypt or that has lost the item after it, and
    an item's id without the reasoning before it.
    """
    parts = filled(message, parts_of(message))
    while parts and parts[-1][0].get("type") == "reasoning":
        parts.pop()
    is_intact = not any(
        value == "" or (fields.get("type") == "reasoning" and not fields.get("encrypted_content"))
        for fields, value in parts
    )
    items = []
    for fields, value in parts:
        if not is_intact:
            if not value:
                continue
            fields = {"phase": fields["phase"]} if fields.get("phase") else {}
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


def _user_content(message: Message) -> str | list[Any]:
    if not message.images:
        return message.content
    text = [{"type": "input_text", "text": message.content}] if message.content else []
    urls = map(image_url, message.images)
    return [*text, *({"type": "input_image", "image_url": url, "detail": "auto"} for url in urls)]
