"""Reading a reply of Anthropic's Messages API."""

from collections import defaultdict
from typing import Any

from msgspec import Struct, json

from thena.providers.base import ChatRequest, Finish
from thena.providers.http.faults import Fault, reported, unreadable
from thena.providers.wire.part_order import Part
from thena.providers.wire.reader import Draft
from thena.values.budget import Usage
from thena.values.messages import ToolCall

_FINISHES: dict[str | None, Finish] = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "refusal",
}


class _Delta(Struct, gc=False):
    text: str | None = None
    thinking: str | None = None
    signature: str | None = None
    partial_json: str | None = None
    stop_reason: str | None = None


class _Usage(Struct, gc=False):
    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_creation_input_tokens: int | None = None
    cache_read_input_tokens: int | None = None


class _Message(Struct, gc=False):
    model: str | None = None
    content: list[dict[str, Any]] | None = None
    stop_reason: str | None = None
    usage: _Usage | None = None


class _Event(_Message, gc=False):
    """An event of a stream, or a whole message."""

    type: str | None = None
    index: int | None = None
    delta: _Delta | None = None
    content_block: dict[str, Any] | None = None
    message: _Message | str | None = None
    error: Any = None


class _Block(Struct):
    """A content block: the fields that it began with, and the fragments of each since."""

    fields: dict[str, Any]
    fragments: defaultdict[str, list[str]]

    def whole(self, key: str) -> str:
        return f"{self.fields.get(key) or ''}{''.join(self.fragments.get(key, ()))}"


class AnthropicDraft(Draft):
    """A Messages reply. Its `opaque` holds the order of its blocks, if any must go back whole."""

    decoder = json.Decoder(_Event)
    _is_paused = False
    _is_between_blocks = False

    def __init__(self, request: ChatRequest) -> None:
        super().__init__(request)
        self._blocks: list[_Block] = []
        self._at: dict[int | None, _Block] = {}
        self._counts = _Usage()

    def take(self, event: _Event) -> None:
        kind = event.type
        if kind == "content_block_delta" and event.delta:
            self._take_delta(event.index, event.delta)
        elif kind == "error" or event.error:
            raise reported(event.error or event.message)
        elif kind == "content_block_start" and event.content_block:
            self._at[event.index] = self._started(event.content_block)
            self._is_between_blocks = False
        elif kind == "content_block_stop":
            self._is_between_blocks = True
        elif kind == "message_start" and isinstance(event.message, _Message):
            self._take_message(event.message)
        elif kind == "message_delta":
            self._count(event.usage)
            if event.delta and event.delta.stop_reason:
                self._stopped(event.delta.stop_reason)
        elif kind == "message_stop":
            self.ended = True
            if self.finish is None and self._is_between_blocks:  # A gateway may give no reason.
                self._stopped(None)
        elif kind in ("message", None) and (event.stop_reason or event.content is not None):
            self._take_message(event)
            self._stopped(event.stop_reason)

    def calls(self) -> list[ToolCall]:
        return [self._call(b) for b in self._blocks if b.fields.get("type") == "tool_use"]

    def opaque(self) -> Any:
        is_plain = all(block.fields.get("type") in ("text", "tool_use") for block in self._blocks)
        if is_plain and not self._is_paused:
            return None
        parts = {"parts": [self._part(block) for block in self._blocks]}
        return {**parts, "paused": True} if self._is_paused else parts

    def _take_message(self, message: _Message) -> None:
        self.model = message.model
        self._count(message.usage)
        for fields in message.content or ():
            self._started(fields)

    def _started(self, fields: dict[str, Any]) -> _Block:
        if not all(isinstance(fields.get(key), str | None) for key in ("type", "id", "name")):
            raise unreadable(json.encode(fields), "a content block is malformed")
        block = _Block(fields, defaultdict(list))
        self._blocks.append(block)
        if fields.get("type") == "text" and fields.get("text"):
            self.say(block.whole("text"))
        elif fields.get("thinking"):
            self.think(block.whole("thinking"))
        return block

    def _take_delta(self, index: int | None, delta: _Delta) -> None:
        if (block := self._at.get(index)) is None:
            raise unreadable(json.encode(delta), "a delta belongs to no content block")
        if delta.text:
            block.fragments["text"].append(delta.text)
            self.say(delta.text)
        elif delta.thinking:
            block.fragments["thinking"].append(delta.thinking)
            self.think(delta.thinking)
        elif delta.signature:
            block.fragments["signature"].append(delta.signature)
        elif delta.partial_json:
            block.fragments["partial_json"].append(delta.partial_json)

    def _stopped(self, reason: str | None) -> None:
        if reason == "schema_enforcement_failed":
            fix = "Try again, or simplify the output type."
            raise Fault("could not make its reply fit the schema", reason, fix=fix)
        self.finish = _FINISHES.get(reason, "stop")
        self._is_paused = reason == "pause_turn"

    def _count(self, update: _Usage | None) -> None:
        """Later counts are totals, so each replaces the one before it."""
        counts = self._counts
        for name in _Usage.__struct_fields__ if update else ():
            if (count := getattr(update, name)) is not None:
                setattr(counts, name, count)
        if counts.input_tokens is not None or counts.output_tokens is not None:
            cached = counts.cache_read_input_tokens or 0
            fresh = (counts.input_tokens or 0) + (counts.cache_creation_input_tokens or 0)
            written = counts.output_tokens or 0
            self.usage = Usage(
                input_tokens=fresh + cached, output_tokens=written, cached_tokens=cached
            )

    def _call(self, block: _Block) -> ToolCall:
        fields = block.fields
        arguments = block.whole("partial_json") or fields.get("input")
        return self.call(fields.get("id"), fields.get("name"), arguments)

    def _part(self, block: _Block) -> Part:
        kind = block.fields.get("type")
        if kind == "text":
            return {"fields": {}, "length": len(block.whole("text"))}
        if kind == "tool_use":
            return {"fields": {}, "call": True}
        fields = block.fields | {key: block.whole(key) for key in block.fragments}
        if fields.pop("partial_json", None):
            fields["input"] = self._call(block).arguments
        return {"fields": fields}
