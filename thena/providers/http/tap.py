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

_LINGER_SECONDS = 0.1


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
        protocol.pass_on()
        with suppress(*BROKEN_CONNECTION):
            if not response.content.exception():
                await response.content.wait_eof()
    finally:
        protocol.is_open = False
        if protocol.linger:
            protocol.linger.cancel()
        if not transport.is_closing():
            transport.set_protocol(protocol.inner)
    if protocol.error:
        raise protocol.error


class _Tap:
    """Stands between a transport and aiohttp's own protocol, which still gets everything."""

    def __init__(self, inner: Any, content: StreamReader, take: Take) -> None:
        self.inner, self.is_open = inner, True
        self.linger: asyncio.TimerHandle | None = None
        self.error: BaseException | None = None
        self.eof_received, self.connection_lost = inner.eof_received, inner.connection_lost
        self.pause_writing, self.resume_writing = inner.pause_writing, inner.resume_writing
        self._content, self._take, self._context, self._read = content, take, copy_context(), 0
        self._loop = asyncio.get_running_loop()
        self._task: Any = asyncio.current_task(self._loop)

    def data_received(self, data: bytes) -> None:
        self.inner.data_received(data)
        try:  # A listener may ask for the current task, and a callback has none.
            asyncio._enter_task(self._loop, self._task)
        except RuntimeError:  # It has one, since this loop runs inside a task, as in a notebook.
            self.pass_on()
            return
        try:
            self.pass_on()
        finally:
            asyncio._leave_task(self._loop, self._task)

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
                self._stop_waiting()
            else:
                # The connection can be reused only after the body's end, usually on its way.
                if not (self.is_open or content.is_eof()):
                    self.linger = self._loop.call_later(_LINGER_SECONDS, self._stop_waiting)

    def _stop_waiting(self) -> None:
        self._content.set_exception(TimeoutError())
