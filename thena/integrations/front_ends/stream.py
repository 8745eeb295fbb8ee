"""The reply to a front end, as server-sent events."""

import json
from collections.abc import AsyncGenerator, Callable, Generator, Iterable, Mapping
from contextlib import aclosing
from time import monotonic
from types import MappingProxyType
from typing import Any, Self, TypeAlias

from thena.app.app import App
from thena.app.handle import Run
from thena.app.options import ResumeOptions, check_thread
from thena.integrations.front_ends.exchange import Exchange
from thena.integrations.front_ends.requests import Request
from thena.integrations.front_ends.scenes import Scene, Silence

# A protocol's events for a scene, or for `None` those that open the stream. A string goes as it is.
Spelling: TypeAlias = Callable[[Scene | None], Iterable[dict[str, Any] | str]]

HEADERS = MappingProxyType(
    {"Content-Type": "text/event-stream", "Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
)

_as_json = json.JSONEncoder(separators=(",", ":")).encode  # `dumps` would make one each time.


class EventStream:
    """The bytes of a reply to a front end. Nothing starts until you await it or iterate it.

    Awaiting it starts the run and returns the stream, so that a refusal is raised while you can
    still choose the HTTP status. Closing it, or cancelling its reader, cancels the run.
    `async with` awaits it, and closes it. After 15 silent seconds it gives a comment, so that a
    proxy keeps the connection.

    Attributes:
        headers: The response's headers.
        run: The run, once one has started.
    """

    def __init__(
        self,
        app: App[Any],
        request: Request,
        spell: Spelling,
        headers: Mapping[str, str],
        thread: str,
        options: ResumeOptions,
    ) -> None:
        check_thread(thread, app.checkpoints, options)
        self.headers = dict(headers)
        self._exchange = Exchange(app, request, thread, options)
        # It does not refer to this object, so a stream that is dropped is closed at once.
        self._chunks = _chunks(self._exchange, spell)
        self._has_started = False

    @property
    def run(self) -> Run[Any] | None:
        return self._exchange.run

    def __await__(self) -> Generator[Any, None, Self]:
        if not self._has_started:
            self._has_started = True
            yield from anext(self._chunks, b"").__await__()
        return self

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        await self
        return await anext(self._chunks)

    async def __aenter__(self) -> Self:
        return await self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """Cancel the run if it is unfinished, and wait until its thread is free."""
        await self._chunks.aclose()


async def _chunks(exchange: Exchange, spell: Spelling) -> AsyncGenerator[bytes, None]:
    """An empty chunk once the request has been accepted, and then the events."""
    async with aclosing(exchange.scenes()) as scenes:
        async for scene in scenes:
            if scene is None:
                yield b""
            elif isinstance(scene, Silence):
                yield b": waiting\n\n"  # A comment, which a client passes over.
                exchange.last_sent = monotonic()
            for event in spell(scene):
                text = event if isinstance(event, str) else _as_json(event)
                yield f"data: {text}\n\n".encode()
                exchange.last_sent = monotonic()
