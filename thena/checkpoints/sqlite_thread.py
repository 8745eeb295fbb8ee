"""The thread that does a SQLite store's work, so that the event loop never waits for the disk."""

import asyncio
import sqlite3
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")

_IDLE_SECONDS = 10
_FLUSHED, _NOT_FLUSHED = "PRAGMA synchronous = FULL", "PRAGMA synchronous = NORMAL"


class _Job(NamedTuple):
    work: Callable[[sqlite3.Connection], Any] | None  # With none, it asks the thread to end.
    flush: bool
    future: asyncio.Future[Any]


class SqliteThread:
    """Does work in order on one connection, for any event loop.

    Work that queues up during one commit shares the next, and so one flush of the disk. The thread
    starts on demand and ends when idle, so a store that is never closed leaves nothing behind.
    """

    def __init__(self, connect: Callable[[], sqlite3.Connection]) -> None:
        self._connect = connect
        self._connection: sqlite3.Connection | None = None
        self._jobs: SimpleQueue[_Job] = SimpleQueue()
        self._thread: threading.Thread | None = None
        self._starting_or_ending = threading.Lock()

    def run(self, work: Callable[[sqlite3.Connection], T], *, flush: bool) -> asyncio.Future[T]:
        """The result of `work`, once it is committed. If it fails, it changes nothing."""
        return self._submit(_Job(work, flush, asyncio.Future()))

    async def aclose(self) -> None:
        """Close the connection and end the thread, unless more work has come."""
        if self._thread and (ending := await self._submit(_Job(None, False, asyncio.Future()))):
            ending.join()

    def _submit(self, job: _Job) -> asyncio.Future[Any]:
        with self._starting_or_ending:
            self._jobs.put(job)
            if self._thread is None or not self._thread.is_alive():  # As after a fork.
                self._thread = threading.Thread(
                    target=self._serve, name="thena-checkpoints", daemon=True
                )
                self._thread.start()
        return job.future

    def _serve(self) -> None:
        ended = False
        while not ended:
            jobs = self._next_jobs()
            if with_work := [job for job in jobs if job.work]:
                self._commit(with_work)
            closers = [job for job in jobs if not job.work]
            if closers or not jobs:
                ended = self._end_if_idle()
            for job in closers:
                _settle(job.future, threading.current_thread() if ended else None)

    def _next_jobs(self) -> list[_Job]:
        try:
            first = self._jobs.get(timeout=_IDLE_SECONDS)
        except Empty:
            return []
        return [first, *(self._jobs.get() for _ in range(self._jobs.qsize()))]

    def _commit(self, jobs: list[_Job]) -> None:
        outcomes: list[Any]
        try:
            connection = self._connection = self._connection or self._connect()
            connection.execute(_FLUSHED if any(job.flush for job in jobs) else _NOT_FLUSHED)
            with connection:
                outcomes = [job.work(connection) for job in jobs if job.work]
        except Exception as error:
            # A locked or full database fails every job. Any other error is the fault of one.
            if len(jobs) > 1 and not isinstance(error, sqlite3.OperationalError):
                for job in jobs:
                    self._commit([job])
                return
            outcomes = [error] * len(jobs)
        for job, outcome in zip(jobs, outcomes, strict=True):
            _settle(job.future, outcome)

    def _end_if_idle(self) -> bool:
        if self._connection:
            self._connection.close()
            self._connection = None
        with self._starting_or_ending:
            if idle := self._jobs.empty():
                self._thread = None
        return idle


def _settle(future: asyncio.Future[Any], outcome: object) -> None:
    """Hand a result or an error to the future's loop, unless nobody waits for it any more."""

    def settle() -> None:
        if future.cancelled():
            return
        if isinstance(outcome, Exception):
            future.set_exception(outcome)
        else:
            future.set_result(outcome)

    with suppress(RuntimeError):  # The loop has closed.
        future.get_loop().call_soon_threadsafe(settle)
