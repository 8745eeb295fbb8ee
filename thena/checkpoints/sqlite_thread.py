"""The thread that does a SQLite store's work, so that the event loop never waits for the disk."""

import asyncio
import sqlite3
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, TypeAlias, TypeVar

T = TypeVar("T")
Work: TypeAlias = Callable[[sqlite3.Connection], Any]
# A job with no work asks the thread to end.
Job: TypeAlias = tuple[Work | None, asyncio.Future[Any]]

_IDLE_SECONDS = 10


class SqliteThread:
    """Does work in order on one connection, for any event loop.

    Work that queues up during one commit shares the next, and so one flush of the disk. The thread
    starts on demand and ends when idle, so a store that is never closed leaves nothing behind.
    """

    def __init__(self, connect: Callable[[], sqlite3.Connection]) -> None:
        self._connect = connect
        self._connection: sqlite3.Connection | None = None
        self._jobs: SimpleQueue[Job] = SimpleQueue()
        self._thread: threading.Thread | None = None
        self._starting_or_ending = threading.Lock()

    def run(self, work: Callable[[sqlite3.Connection], T]) -> asyncio.Future[T]:
        """The result of `work`, once it is committed. If it fails, it changes nothing."""
        return self._submit(work)

    async def aclose(self) -> None:
        """Close the connection and end the thread, unless more work has come."""
        if (thread := self._thread) and await self._submit(None) is thread:
            thread.join()

    def _submit(self, work: Work | None) -> asyncio.Future[Any]:
        future = asyncio.get_running_loop().create_future()
        with self._starting_or_ending:
            self._jobs.put((work, future))
            # A forked process inherits the Thread object, but not the thread.
            if self._thread is None or not self._thread.is_alive():
                self._thread = threading.Thread(
                    target=self._serve, name="thena-checkpoints", daemon=True
                )
                self._thread.start()
        return future

    def _serve(self) -> None:
        ended = False
        while not ended:
            jobs = self._next_jobs()
            self._commit([(work, future) for work, future in jobs if work])
            closers = [future for work, future in jobs if not work]
            if closers or not jobs:
                ended = self._end_if_idle()
            for future in closers:
                _settle(future, future.set_result, threading.current_thread() if ended else None)

    def _next_jobs(self) -> list[Job]:
        try:
            first = self._jobs.get(timeout=_IDLE_SECONDS)
        except Empty:
            return []
        return [first, *(self._jobs.get() for _ in range(self._jobs.qsize()))]

    def _commit(self, jobs: list[tuple[Work, asyncio.Future[Any]]]) -> None:
        if not jobs:
            return
        try:
            self._connection = self._connection or self._connect()
            with self._connection as transaction:
                results = [work(transaction) for work, _ in jobs]
        except Exception as error:
            # A locked or full database fails every job. Any other error is the fault of one.
            if len(jobs) == 1 or isinstance(error, sqlite3.OperationalError):
                for _, future in jobs:
                    _settle(future, future.set_exception, error)
            else:
                for job in jobs:
                    self._commit([job])
        else:
            for (_, future), result in zip(jobs, results, strict=True):
                _settle(future, future.set_result, result)

    def _end_if_idle(self) -> bool:
        if self._connection:
            self._connection.close()
            self._connection = None
        with self._starting_or_ending:
            if idle := self._jobs.empty():
                self._thread = None
        return idle


def _settle(future: asyncio.Future[Any], setter: Callable[[Any], None], value: object) -> None:
    """Hand an outcome to the future's loop, unless its caller was cancelled or its loop closed."""

    def settle() -> None:
        if not future.done():
            setter(value)

    with suppress(RuntimeError):
        future.get_loop().call_soon_threadsafe(settle)
