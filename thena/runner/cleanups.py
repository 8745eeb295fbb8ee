"""What must be undone as a run ends, whatever happened."""

import asyncio
from collections.abc import Awaitable, Callable
from inspect import isawaitable
from typing import Any

from thena.errors import DefinitionError
from thena.runner.halts import Halt, outlast, resolve, uninterrupted

_late: set[object] = set()  # The loop itself holds a task only weakly.


class Cleanups:
    """A run's deferred functions, and its nested runs that are still going.

    Attributes:
        nested: The end of each nested run in progress, and the task that it runs in.
    """

    __slots__ = ("_deferred", "_has_ended", "_loop", "_warn", "nested")

    def __init__(self, warn: Callable[[str, BaseException], None]) -> None:
        self.nested: dict[asyncio.Future[None], asyncio.Task[Any] | None] = {}
        self._deferred: list[Callable[[], object]] = []
        self._warn, self._loop, self._has_ended = warn, asyncio.get_running_loop(), False

    def add(self, cleanup: Callable[[], object]) -> None:
        """A sync tool's thread may outlive the run, so a late cleanup runs at once."""
        if not callable(cleanup):
            raise DefinitionError("ctx.defer takes the function, as in ctx.defer(file.close).")
        self._deferred.append(cleanup)
        if self._has_ended:
            self._run_late()

    async def run(self) -> None:
        try:
            if self._deferred or self.nested:
                await uninterrupted(self._run_all())
        finally:
            self._has_ended = True
            self._run_late()

    async def _run_all(self) -> None:
        for task in filter(None, self.nested.values()):  # Left running, as by asyncio.gather.
            task.cancel()
        await outlast(self.nested)
        while self._deferred:
            await self._guarded(self._deferred.pop())

    def _run_late(self) -> None:
        while self._deferred:
            try:
                if isawaitable(rest := self._deferred.pop()()):
                    self._finish_late(rest)
            except Exception as error:
                self._warn("A deferred cleanup failed", error)

    def _finish_late(self, rest: Awaitable[object]) -> None:
        work = self._guarded(lambda: rest)
        if self._loop.is_running():
            _late.add(future := asyncio.run_coroutine_threadsafe(work, self._loop))
            future.add_done_callback(_late.discard)
        else:
            asyncio.run(work)

    async def _guarded(self, cleanup: Callable[[], object]) -> None:
        try:
            await resolve(cleanup())
        except (Exception, Halt, asyncio.CancelledError) as error:
            self._warn("A deferred cleanup failed", error)
