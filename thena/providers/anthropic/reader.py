"""Reading a reply of Anthropic's Messages API."""

from collections import defaultdict
from types import NoneType
from typing import Any

from msgspec import Struct, field, json

from thena.providers.http.encoding import encode, rejoined
from thena.providers.http.faults import Fault, reported, unreadable
from thena.providers.wire.calls import Function, WireCall, argument_texts, tool_call
from thena.providers.wire.part_order import Part
from thena.providers.wire.reader import Event, Reader, finish_of

_COUNTS = "input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens", "output_tokens"
_FRAGMENTS = "signature", "content", "encrypted_content"


class _Delta(Struct, gc=False):
    text: str | None = None
    thinking: str | None = None
    signature: str | None = None
    partial_json: str | None = None
    content: str | None = None
    encrypted_content: str | None = None
    stop_reason: str | None = None
    container: dict[str, Any] | None = None


class _Message(Event, gc=False):
    content: list[dict[str, Any]] | None = None
    stop_reason: str | None = None
    usage: dict[str, Any] | None = None
    container: dict[str, Any] | None = None


class _Event(_Message, gc=False):
    """An event of a stream, or a whole message."""

    type: str | None = None
    index: int | None = None
    delta: _Delta | None = None
    content_block: dict[str, Any] | None = None
    message: _Message | str | None = None


class _Block(Struct):
    """A content block: the fields that it began with, and the fragments of each since."""

    fields: dict[str, Any]
    fragments: defaultdict[str, list[str]]

    def whole(self, key: str) -> str:
        text = f"{self.fields.get(key) or ''}{''.join(self.fragments.get(key, ()))}"
        return text if text.isascii() else rejoined(text)

    def call(self) -> WireCall:
        pieces = self.fragments.get("partial_json")
        text = pieces and "".join(argument_texts(pieces, is_one_call=True))
        function = Function(self.fields.get("name"), text or self.fields.get("input"))
        return WireCall(self.fields.get("id"), function)

    def caller(self) -> dict[str, Any]:
        """What ties a call to the server's own code that made it and awaits its result."""
        caller = self.fields.get("caller")
        return {} if caller in (None, {"type": "direct"}) else {"caller": caller}

    def is_plain(self) -> bool:
        """Whether a message's text and calls say all that the server needs back of it."""
        kind = self.fields.get("type")
        return kind == "text" or (kind == "tool_use" and not self.caller())

    def part(self) -> Part:
        kind = self.fields.get("type")
        if kind == "text":
            return {"fields": {}, "length": len(self.whole("text"))}
        if kind == "tool_use":
            return {"fields": self.caller(), "call": True}
        fields = self.fields | {key: self.whole(key) for key in self.fragments}
        if fields.pop("partial_json", None):
            fields["input"] = tool_call(self.call(), "stop", has_halves=True).arguments
        return {"fields": fields}


class AnthropicReader(Reader):
    """A Messages reply. Its `opaque` holds the order of its blocks, if any must go back whole.

    It also says whether the turn is `paused`, and in which `container` the server ran code.
    """

    decoder = json.Decoder(_Event)
    _blocks: dict[object, _Block] = field(default_factory=dict)
    _at: dict[int | None, _Block] = field(default_factory=dict)
    _counts: dict[str, int] = field(default_factory=dict)
    _compactions: list[dict[str, Any]] = field(default_factory=list)
    _state: dict[str, Any] = field(default_factory=dict)
    _early_reason: str | None = None
    _is_between_blocks: bool = False

    def take(self, event: _Event) -> None:
        kind = event.type
        if kind == "content_block_delta" and event.delta:
            self._take_delta(event.index, event.delta)
        elif kind == "content_block_start" and event.content_block:
            self._start(event.index, event.content_block)
        elif kind == "content_block_stop":
            self._is_between_blocks = True
        elif kind == "message_start" and isinstance(event.message, _Message):
            # A call from the server's own code comes whole in this event, with its reason.
            self._take_message(event.message)
            self._early_reason = event.message.stop_reason
            self._is_between_blocks = bool(self._early_reason)
        elif kind == "message_delta":
            self._count(event.usage)
            if event.delta and event.delta.container:
                self._state["container"] = event.delta.container.get("id")
            if event.delta and event.delta.stop_reason:
                self._stopped(event.delta.stop_reason)
        elif kind == "message_stop":
            self.ended = True
            if self.finish is None and self._is_between_blocks:  # A gateway may give no reason.
                self._stopped(self._early_reason)
        elif kind in ("message", None) and (event.stop_reason or event.content is not None):
            self._stopped(event.stop_reason)
            self._take_message(event)
        elif kind == "error" or (kind is None and event.message):
            raise reported(event.message)

    def close(self) -> Any:
        blocks = self._blocks.values()
        self.calls = [block.call() for block in blocks if block.fields.get("type") == "tool_use"]
        if not self._state and all(map(_Block.is_plain, blocks)):
            return None
        return {"parts": [block.part() for block in blocks], **self._state}

    def _take_message(self, message: _Message) -> None:
        self.model = message.model
        self._count(message.usage)
        if message.container:
            self._state["container"] = message.container.get("id")
        for fields in message.content or ():
            self._start(None, fields)

    def _start(self, index: int | None, fields: dict[str, Any]) -> None:
        """Open a block, unless it is a call that is sent again."""
        kind, id, name = fields.get("type"), fields.get("id"), fields.get("name")
        if not {type(kind), type(id), type(name)} <= {str, NoneType}:
            raise unreadable(encode(fields), "a content block is malformed")
        key = (index, encode(fields)) if id else len(self._blocks)
        self._at[index] = self._blocks.setdefault(key, _Block(fields, defaultdict(list)))
        self._is_between_blocks = False
        if kind == "text":
            self.text.add(str(fields.get("text") or ""))
        elif kind == "thinking":
            self.reasoning.end_paragraph()
            self.reasoning.add(str(fields.get("thinking") or ""))

    def _take_delta(self, index: int | None, delta: _Delta) -> None:
        if (block := self._at.get(index)) is None:
            raise unreadable(encode(delta), "a delta belongs to no content block")
        if delta.text:
            block.fragments["text"].append(delta.text)
            self.text.add(delta.text)
        elif delta.thinking:
            block.fragments["thinking"].append(delta.thinking)
            self.reasoning.add(delta.thinking)
        elif delta.partial_json:
            block.fragments["partial_json"].append(delta.partial_json)
        else:
            for key in _FRAGMENTS:
                if piece := getattr(delta, key):
                    block.fragments[key].append(piece)

    def _stopped(self, reason: str | None) -> None:
        if reason == "schema_enforcement_failed":
            fix = "Try again, or simplify the output type."
            raise Fault("could not make its reply fit the schema", reason, fix=fix)
        self.finish = finish_of(reason)
        if reason == "pause_turn":
            self._state["paused"] = True

    def _count(self, usage: dict[str, Any] | None) -> None:
        """Later counts are totals, so each replaces the one before it. They omit compactions."""
        usage, counts = usage or {}, self._counts
        counts |= {name: n for name, n in usage.items() if type(n) is int}
        if isinstance(passes := usage.get("iterations"), list):
            self._compactions = [
                each
                for each in passes
                if isinstance(each, dict) and each.get("type") == "compaction"
            ]
        for each in self._compactions:
            more = (name for name in _COUNTS if type(each.get(name)) is int)
            counts = counts | {name: counts.get(name, 0) + each[name] for name in more}
        fresh, stored, cached, written = map(counts.get, _COUNTS)
        if fresh is not None or written is not None:
            self.count((fresh or 0) + (stored or 0) + (cached or 0), written, cached, stored)
