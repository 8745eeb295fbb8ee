"""What an app holds open on one event loop: the pool, its threads and the plugins' lifespans."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from concurrent import futures
from contextlib import AsyncExitStack

from aiohttp import ClientSession, TCPConnector

from thena.app.handle import Run
from thena.graph.plugins import Plugin
from thena.providers.http.session import own_session
from thena.runner.halts import outlast

MAX_THREADS = 256

# asyncio reads into a new 256 KiB buffer, and glibc maps and unmaps each one, at a tenth of a
# turn's cost, until it has seen a larger block freed. See M_MMAP_THRESHOLD in mallopt(3).
bytes(1024 * 1024)


class Resources:
    def __init__(self, lent: ClientSession | None, plugins: Sequence[Plugin]) -> None:
        self.loop = asyncio.get_running_loop()
        self.runs: set[Run[object]] = set()
        self.closed = asyncio.Event()
        self.lent = self._session = lent
        self._lifespans = [plugin.lifespan for plugin in plugins if plugin.lifespan]
        self._threads: futures.Executor | None = None
        self._closer: AsyncGenerator[None, None] | None = None
        self._keeper: asyncio.Task[None] | None = None
        self._entered, self._closing = asyncio.Event(), asyncio.Event()

    async def open(self) -> ClientSession:
        """The pool, once every lifespan has been entered. One that fails is tried again later."""
        if self._session is None:
            self._session = own_session(TCPConnector(limit=0))
        if self._closer is None:
            self._closer = self._until_closed()
            await anext(self._closer)
        if self._lifespans:
            if self._keeper is None or self._keeper.done():
                self._entered.clear()
                self._keeper = asyncio.create_task(self._keep_lifespans())
            keeper = self._keeper
            await self._entered.wait()
            if keeper.done():
                keeper.result()
        return self._session

    def threads(self) -> futures.Executor:
        """Where sync tools run. The loop's own pool stays free, since DNS needs it."""
        self._threads = self._threads or futures.ThreadPoolExecutor(MAX_THREADS, "thena-tool")
        return self._threads

    async def aclose(self) -> None:
        self._closing.set()
        try:
            if self._keeper and not self._keeper.done():
                if not self._entered.is_set():
                    self._keeper.cancel()
                await outlast([self._keeper])
                if not self._keeper.cancelled():
                    self._keeper.result()
        finally:
            if self._closer:
                await self._closer.aclose()

    async def _until_closed(self) -> AsyncGenerator[None, None]:
        # asyncio.run closes async generators as it ends, so an app left open leaks nothing.
        try:
            yield
        finally:
            if self._threads:
                self._threads.shutdown(wait=False, cancel_futures=True)
            if self._session and not self.lent:
                await self._session.close()

    async def _keep_lifespans(self) -> None:
        """One task enters and leaves them all, which those built on cancel scopes require."""
        try:
            async with AsyncExitStack() as stack:
                for lifespan in self._lifespans:
                    await stack.enter_async_context(lifespan())
                self._entered.set()
                await self._closing.wait()
        finally:
            self._entered.set()
