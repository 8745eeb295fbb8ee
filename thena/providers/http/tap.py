"""A streamed body, passed on from the very callback that receives it.

A task that read each piece would add a turn of the event loop before any listener could wake.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from typing import Any, TypeAlias

from aiohttp import ClientResponse, StreamReader

from thena.providers.http.client import check_size
from thena.providers.http.faults import BROKEN_CONNECTION

Take: TypeAlias = Callable[[bytes], bool]


async def tap(response: ClientResponse, take: Take) -> None:
    """Give `take` each piece of the body as it arrives, until it returns `True` or raises.

    It leaves to ordinary reads the end, a broken connection, and a body that has no connection.
    """
    transport = response.connection.transport if response.connection else None
    if transport is None or transport.is_closing():
        return
    protocol = _Tap(transport.get_protocol(), response.content, take)
    transport.set_protocol(protocol)  # type: ignore[arg-type]
    try:
        with suppress(*BROKEN_CONNECTION):
            async with protocol.limit:
                protocol.pass_on()
                if not response.content.exception():
                    await response.content.wait_eof()
    finally:
        protocol.is_open = False
        if not transport.is_closing():
            transport.set_protocol(protocol.inner)
    if protocol.error:
        raise protocol.error


class _Tap:
    """Stands between a transport and aiohttp's own protocol, which still gets everything."""

    def __init__(self, inner: Any, content: StreamReader, take: Take) -> None:
        self.inner, self.limit, self.is_open = inner, asyncio.timeout(None), True
        self.error: BaseException | None = None
        self.eof_received, self.connection_lost = inner.eof_received, inner.connection_lost
        self.pause_writing, self.resume_writing = inner.pause_writing, inner.resume_writing
        self._content, self._take, self._context, self._read = content, take, copy_context(), 0

    def data_received(self, data: bytes) -> None:
        self.inner.data_received(data)
        self.pass_on()

    def pass_on(self) -> None:
        content = self._content
        # Reading a piece may make room for more of a compressed body.
        while self.is_open and self._read < content.total_bytes and not content.exception():
            self._read = content.total_bytes
            try:
                check_size(content)
                piece = content.read_nowait()
                self.is_open = not (piece and self._context.run(self._take, piece))
            except BaseException as error:
                self.is_open, self.error = False, error
            if not self.is_open:
                self.limit.reschedule(0)
