"""A reply while it arrives. A whole body is read as a stream of one event."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any, ClassVar

import msgspec
from aiohttp import ClientResponse

from thena.providers.base import ChatRequest, Finish, Reply
from thena.providers.http.client import read_body
from thena.providers.http.encoding import UNREADABLE, decode_with_halves, rejoined
from thena.providers.http.faults import reported, unreadable
from thena.providers.wire.calls import WireCall, tool_call
from thena.usage import Usage

_GAP = "\n\n"

# Why a model stopped, in any server's words: gateways pass on those of other protocols.
_CUT = r"length|max.*token|token.*limit|context.?window|truncat"
_REFUSED = r"content.?filter|refus|safety|sensitive|recitation|block|prohibit|spii|guardrail|toxic"
_ENDED = (
    r"^((stop|stopped|sequence|string|word|criteria|matched|eo[gmst]|token|end|ended|of|turn|text"
    r"|message|normal|natural|ok|done|completed?|finish|finished|reason|success|succeeded|null"
    r"|none|tool|function|call|use|pause|compaction)s?|[\W_])*$"
)
_FINISHES: dict[Finish, str] = {"length": _CUT, "refusal": _REFUSED, "stop": _ENDED}


class Event(msgspec.Struct, gc=False):
    """What an event of any protocol may hold. `detail` is how a web framework reports an error."""

    model: str | None = None
    error: Any = None
    detail: Any = None


class Text(msgspec.Struct, gc=False):
    """Text that comes in pieces, which a server may cut between the halves of a surrogate pair.

    Attributes:
        held: What waits for the next piece: such a half, or the gap before a paragraph.
    """

    listener: Callable[[str], None] | None = None
    pieces: list[str] = []
    held: str = ""

    def add(self, piece: str | None) -> None:
        """Keep a piece, and give the listener its whole characters."""
        if piece and (self.held or not (piece.isascii() or piece.isprintable())):
            piece = self.held + piece
            self.held = piece[-1] if "\ud800" <= piece[-1] <= "\udbff" else ""
            piece = rejoined(piece.removesuffix(self.held))
        if piece:
            self.pieces.append(piece)
            if self.listener is not None:
                self.listener(piece)

    def end_paragraph(self) -> None:
        """Put a blank line between the text so far and any that follows."""
        if self.pieces and not self.held:
            self.held = _GAP

    def whole(self) -> str:
        """The text, once all of it has come."""
        if self.held and self.held != _GAP:
            self.held = ""
            self.add("\ufffd")
        return "".join(self.pieces)


class Reader(msgspec.Struct, gc=False):
    """What one response has said so far. Each protocol adds how to read its events.

    Attributes:
        finish: Set once the server has said why the model stopped, which makes the reply whole.
        ended: Whether the server has sent its last event.
    """

    decoder: ClassVar[msgspec.json.Decoder[Any]]
    request: ChatRequest
    text: Text
    reasoning: Text
    calls: list[WireCall] = []
    finish: Finish | None = None
    usage: Usage | None = None
    model: str | None = None
    ended: bool = False
    _has_halves: bool = False

    def take(self, event: Any) -> None:
        """Add one event, as `decoder` gave it. An error in it raises `Fault`."""
        raise NotImplementedError

    def close(self) -> Any:
        """Complete `calls`, and give what the server needs back besides them and the text."""
        return None

    def end(self) -> None:
        """Note the `[DONE]` line."""
        self.ended = True

    def decode(self, data: bytes) -> Any:
        """One event, unless it is an error in a form that all protocols share."""
        try:
            event = self.decoder.decode(data)
        except msgspec.DecodeError:
            kind, strict = self.decoder.type, self.decoder.strict
            event = msgspec.convert(decode_with_halves(data), kind, strict=strict)
            self._has_halves = True
        if event.error or event.detail:
            raise reported(event.error or event.detail)
        if event.model != self.model:
            self.model = event.model or self.model
        return event

    def count(
        self, read: int | None, written: int | None, cached: int | None = 0, stored: int | None = 0
    ) -> None:
        """Note the totals so far, if the server gave any. Some leave out a count of zero."""
        if read is not None or written is not None:
            self.usage = Usage(
                input_tokens=read or 0,
                output_tokens=written or 0,
                cached_tokens=cached or 0,
                cache_write_tokens=stored or 0,
            )

    @property
    def heard(self) -> bool:
        """Whether a listener has had a part of this reply, which a retry would repeat."""
        return any(text.listener and text.pieces for text in (self.text, self.reasoning))

    def reply(self) -> Reply:
        """The finished reply. A refusal may stop anywhere, so its calls are dropped."""
        opaque, model, finish = self.close(), self.model, self.finish or "stop"
        if self._has_halves:
            opaque, model = rejoined([opaque, model])
        calls = (
            [tool_call(call, finish, self._has_halves) for call in self.calls] if self.calls else ()
        )
        return Reply(
            self.text.whole(),
            tool_calls=() if finish == "refusal" else tuple(calls),
            usage=self.usage,
            finish=finish,
            reasoning=self.reasoning.whole(),
            opaque=opaque,
            model=model or None,
        )


@lru_cache(maxsize=64)
def finish_of(reason: str | None) -> Finish:
    """What `reason` means. One that is not made of harmless words alone raises `Fault`."""
    if reason in ("stop", "tool_calls"):  # The patterns are slow to compile.
        return "stop"
    for finish, words in _FINISHES.items():
        if re.search(words, (reason or "")[:100].lower()):
            return finish
    raise reported(f"generation ended with {reason!r}")


async def read_whole(kind: type[Reader], request: ChatRequest, response: ClientResponse) -> Reply:
    """The reply in a body that is one JSON value."""
    reader = kind(request, Text(request.on_text), Text(request.on_reasoning))
    body = await read_body(response.content)
    try:
        event = reader.decode(body)
    except UNREADABLE as problem:
        raise unreadable(body, problem) from None
    reader.take(event)
    if reader.finish is None:
        raise unreadable(body, "no finished message")
    return reader.reply()
