"""The `viewer` plugin, and the server behind it."""

import asyncio
import socket
import threading
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress

from aiohttp import web

from thena import Plugin
from thena.errors import DefinitionError
from thena.recording.display.html import shell
from thena.runner.halts import resolve
from thena.viewer.loopback import listen, page, serving, url_of
from thena.viewer.runs import Runs

_TICK_SECONDS = 0.1


def viewer(
    port: int = 4100,
    *,
    on_ready: Callable[[str], object] | None = None,
    max_runs: int = 200,
    max_bytes: int = 64_000_000,
) -> Plugin:
    """A plugin that shows runs live at `http://127.0.0.1:<port>/`.

    It serves from the app's first use until the app closes. Several apps may share one.

    Args:
        port: 0 takes any free port.
        on_ready: Called with the viewer's URL when an app starts to use it, as in `on_ready=print`.
        max_runs: How many runs it keeps. Those that ended first go first, and one that is running
            or paused stays.
        max_bytes: How much it keeps of all runs together, counted as JSON. Past that it drops
            ended runs, then paused ones while those hold over half, and then shows no more steps.
    """
    if not isinstance(port, int) or not 0 <= port <= 65535:
        raise DefinitionError(f"viewer: port is a number from 0 to 65535, not {port!r}.")
    if max_runs < 1 or max_bytes < 1:
        raise DefinitionError("viewer: max_runs and max_bytes must be 1 or more.")
    runs = Runs(max_runs=max_runs, max_bytes=max_bytes)
    shared = _SharedServer(runs, port)

    @asynccontextmanager
    async def lifespan() -> AsyncIterator[None]:
        async with shared.use() as url:
            if on_ready:
                await resolve(on_ready(url))
            yield

    return Plugin("viewer", on_event=runs, lifespan=lifespan)


class _SharedServer:
    """Keeps one server up for as long as any app, on any event loop, uses it."""

    def __init__(self, runs: Runs, port: int) -> None:
        self._runs = runs
        self._port = port
        self._lock = threading.Lock()
        self._users = 0
        self._server: _Server | None = None

    @asynccontextmanager
    async def use(self) -> AsyncIterator[str]:
        with self._lock:
            server = self._server if self._server and self._users else self._start()
            self._users += 1
        try:
            yield server.url
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    server.stopping.set_result(None)
            if server.stopping.done():
                await asyncio.to_thread(server.join)

    def _start(self) -> "_Server":
        if self._server:
            self._server.join()  # It may still hold the port.
        self._server = _Server(self._runs, listen(self._port, option="port="))
        self._server.start()
        return self._server


class _Server(threading.Thread):
    """On a thread of its own, it outlives any one app's loop and works while a step blocks."""

    def __init__(self, runs: Runs, listener: socket.socket) -> None:
        super().__init__(name="thena-viewer", daemon=True)
        self.url = url_of(listener)
        self.stopping: Future[None] = Future()
        self._runs = runs
        self._listener = listener

    def run(self) -> None:
        with self._listener:
            asyncio.run(self._serve())

    async def _serve(self) -> None:
        routes = [
            web.get("/", self._page),
            web.get("/events", self._events, allow_head=False),
            web.get("/runs/{run_id}/", self._page),
            web.get("/runs/{run_id}/events", self._events, allow_head=False),
        ]
        self._stopped = asyncio.wrap_future(self.stopping)
        async with serving(self._listener, routes):
            await self._stopped

    async def _page(self, request: web.Request) -> web.Response:
        return page(shell("run" if "run_id" in request.match_info else "index", live=True))

    async def _events(self, request: web.Request) -> web.StreamResponse:
        """Send what is new at each tick. The browser sets the pace, and no run waits for it."""
        run_id = request.match_info.get("run_id")
        news = self._runs.follow(run_id) if run_id else self._runs.follow_list()
        headers = {"Content-Type": "text/event-stream", "Cache-Control": "no-store"}
        response = web.StreamResponse(headers=headers)
        with suppress(ConnectionError):
            await response.prepare(request)
            await response.write(b"retry: 500\n\n")
            last = False
            while not last:
                last = self.stopping.done()
                if batch := next(news):
                    await response.write(b"data: %b\n\n" % batch)
                await asyncio.wait([self._stopped], timeout=_TICK_SECONDS)
        return response
