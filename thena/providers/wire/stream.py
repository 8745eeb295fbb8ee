"""A streamed reply, from its first piece to its last event."""

import asyncio

from aiohttp import ClientResponse

from thena.providers.base import ChatRequest, Reply
from thena.providers.http.client import read_piece
from thena.providers.http.faults import Fault, unreadable
from thena.providers.http.sse import DONE, Events
from thena.providers.http.tap import tap
from thena.providers.wire.reader import Reader, Text


async def read_stream(kind: type[Reader], request: ChatRequest, response: ClientResponse) -> Reply:
    """The reply in a stream, or in the whole body of a server that would not stream."""
    reader = kind(request, Text(request.on_text), Text(request.on_reasoning))
    try:
        await _read_events(reader, response)
    except Fault as fault:
        fault.transient = fault.transient and not reader.heard
        raise
    # Whoever follows the text gets its last piece, and may end the run before the reply is used.
    await asyncio.sleep(0)
    return reader.reply()


async def _read_events(reader: Reader, response: ClientResponse) -> None:
    events, start, piece = Events(reader.decode), b"", None

    def take(piece: bytes) -> bool:
        nonlocal start
        start = start or piece[:8192].strip()
        for event in events.feed(piece):
            if event is DONE:
                reader.end()
            else:
                reader.take(event)
            if reader.ended:
                break
        return reader.ended

    await tap(response, take)
    while piece != b"" and not reader.ended:
        try:
            piece = await read_piece(response.content)
        except Fault as fault:
            if reader.finish and fault.transient:
                return  # Only the token counts are lost.
            raise
        take(piece)
    if reader.finish is None:
        if reader.ended or (start and not (events.has_fields or reader.model or reader.heard)):
            raise unreadable(start, events.problem or "no finished message")
        raise Fault("ended its stream before the reply was finished", transient=True)
