"""A response's bytes as events: one JSON body, server-sent events, or JSON lines."""

import asyncio
from codecs import BOM_UTF8
from collections.abc import Callable
from contextlib import suppress

from aiohttp import StreamReader

from thena.providers.base import ChatRequest, Reply
from thena.providers.http import client, faults
from thena.providers.http.faults import BROKEN_CONNECTION, UNREADABLE, Fault
from thena.providers.wire.reader import Draft

_OTHER_FIELDS = (b":", b"event:", b"id:", b"retry:")
_LINGER_SECONDS = 0.1


async def read_whole(
    new_draft: Callable[[ChatRequest], Draft], request: ChatRequest, content: StreamReader
) -> Reply:
    """The reply in a body that is one JSON value."""
    body = await client.read_body(content)
    draft = new_draft(request)
    _take(draft, body.removeprefix(BOM_UTF8))
    if draft.finish is None:
        raise faults.unreadable(body, "no finished message")
    return draft.reply()


async def read_stream(
    new_draft: Callable[[ChatRequest], Draft], request: ChatRequest, content: StreamReader
) -> Reply:
    """The reply in a stream, or in the whole body of a server that would not stream."""
    draft = new_draft(request)
    try:
        await _Stream(draft).read(content)
    except Fault as fault:
        fault.transient = fault.transient and not draft.heard
        raise
    if draft.ended and not content.is_eof():
        # The connection can be reused only after the body's end, which is usually on its way.
        with suppress(*BROKEN_CONNECTION):
            async with asyncio.timeout(_LINGER_SECONDS):
                await content.wait_eof()
    return draft.reply()


class _Stream:
    """Splits bytes into lines itself, since aiohttp's `readline` fails on a long one."""

    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self.spread: list[bytes] = []  # The lines so far of an event that has several.
        self.is_json_lines = self.is_error_event = False

    async def read(self, content: StreamReader) -> None:
        draft, size, start, pending = self.draft, 0, b"", bytearray()
        while not draft.ended:
            try:
                data = await content.readany()
            except BROKEN_CONNECTION as error:
                if draft.finish is None:
                    raise faults.disconnected(error) from None
                return  # Only the token counts are lost.
            if not data:
                self._take_rest(bytes(pending))
                break
            if (size := size + len(data)) > client.MAX_REPLY_BYTES:
                raise client.too_large()
            start = start or data[:8192]
            lines, newline, rest = data.rpartition(b"\n")
            if newline:
                self._take_lines(b"".join((pending, lines, newline)))
                pending.clear()
            pending += rest
        if draft.finish is None:
            raise self._unfinished(start)

    def _take_lines(self, lines: bytes) -> None:
        draft, spread, decode = self.draft, self.spread, self.draft.decoder.decode
        for line in lines.removeprefix(BOM_UTF8).splitlines():
            if not line:
                if spread:
                    self._take_spread()
                continue
            data = line[5:] if line.startswith(b"data:") else self._bare_data(line)
            if not data or draft.ended:
                continue
            if spread:
                spread.append(data)
                continue
            try:
                event = decode(data)
            except UNREADABLE:
                if data.strip() == b"[DONE]":
                    draft.end()
                elif not data.isspace():
                    spread.append(data)
            else:
                draft.take(event)

    def _bare_data(self, line: bytes) -> bytes | None:
        """The JSON in a line that is no `data:` field."""
        if line.startswith(_OTHER_FIELDS):
            if line in (b"event: error", b"event:error"):
                self.is_error_event = True
                self.spread.append(b"")  # So that its data is gathered, whatever it holds.
            return None
        if line.startswith(b"error:"):  # Older builds of llama-server.
            raise faults.reported(line[6:].decode(errors="replace"))
        self.is_json_lines = self.is_json_lines or line.lstrip().startswith(b"{")
        return line if self.spread or self.is_json_lines else None

    def _take_spread(self) -> None:
        data = b"\n".join(self.spread).strip()
        _take(self.draft, data)
        if self.is_error_event:  # In a form that the protocol does not know.
            raise faults.reported(data.decode(errors="replace"))
        self.spread.clear()

    def _take_rest(self, line: bytes) -> None:
        """Take a last event that has no line end. One that is cut short leaves no finish."""
        self._take_lines(line)
        try:
            event = self.draft.decoder.decode(b"\n".join(self.spread))
        except UNREADABLE:
            return
        self.draft.take(event)

    def _unfinished(self, start: bytes) -> Fault:
        text = start.removeprefix(BOM_UTF8).lstrip()
        is_stream = not text or text.startswith((b"data:", *_OTHER_FIELDS)) or self.draft.heard
        if self.draft.ended or not (is_stream or self.draft.model):
            return faults.unreadable(start, "no finished message")
        return Fault("ended its stream before the reply was finished", transient=True)


def _take(draft: Draft, data: bytes) -> None:
    try:
        event = draft.decoder.decode(data)
    except UNREADABLE as problem:
        raise faults.unreadable(data, problem) from None
    draft.take(event)
