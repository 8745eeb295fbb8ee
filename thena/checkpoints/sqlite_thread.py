"""The thread that does a SQLite store's work, so that the event loop never waits for the disk."""

import asyncio
import os
import sqlite3
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from threading import RLock, Thread
from typing import Any, NamedTuple, TypeAlias
from weakref import WeakSet

Work: TypeAlias = Callable[[sqlite3.Connection], Any]

_IDLE_SECONDS = 10
_UNFLUSHED = 1  # In WAL mode, a commit at this level reaches the disk with the next flushed one.

_queueing = RLock()
_started: WeakSet["SqliteThread"] = WeakSet()


class _Job(NamedTuple):
    work: Work
    flush: bool
    outcome: asyncio.Future[Any]

    def settle(self, how: Callable[[Any], object], value: object) -> None:
        with suppress(RuntimeError):  # Its loop has closed.
            self.outcome.get_loop().call_soon_threadsafe(lambda: self.outcome.done() or how(value))


class SqliteThread:
    """Does work in order on one connection, for any event loop.

    Work that queues up during one commit shares the next, and so one flush of the disk. The thread
    starts on demand and ends when idle, so a store that is never closed leaves nothing behind.
    """

    def __init__(self, connect: Callable[[], sqlite3.Connection]) -> None:
        self._connect = connect
        self._connection: sqlite3.Connection | None = None
        self._levels: dict[bool, int] = {}  # Of `synchronous`, by whether a commit is flushed.
        self._level = 0
        self._jobs: SimpleQueue[_Job | None] | None = None  # A `None` in it is its last item.
        self._thread: Thread | None = None

    def run(self, work: Work, *, flush: bool) -> asyncio.Future[Any]:
        """The result of `work`, once it is committed. If it fails, it changes nothing.

        It is done even if nobody waits for it any more.
        """
        job = _Job(work, flush, asyncio.get_running_loop().create_future())
        with _queueing:
            if not (jobs := self._jobs):
                jobs = SimpleQueue()
                thread = Thread(None, self._serve, "thena-checkpoints", (jobs, self._thread))
                thread.daemon = True
                thread.start()
                self._jobs, self._thread = jobs, thread
                _started.add(self)
            jobs.put(job)
        return job.outcome

    def stop(self) -> Thread | None:
        """Have the thread close its connection after the work so far. Later work starts another."""
        with _queueing:
            if self._jobs:
                self._jobs.put(None)
            self._jobs = None
            return self._thread

    def _serve(self, jobs: SimpleQueue[_Job | None], previous: Thread | None) -> None:
        if previous:
            previous.join()
        batch: list[_Job | None] = []
        while None not in batch:
            try:
                batch = [jobs.get(timeout=_IDLE_SECONDS)]
            except Empty:
                if _queueing.acquire(blocking=False):  # A fork holds it, and waits for this thread.
                    self.stop()
                    _queueing.release()
                continue
            batch += [jobs.get() for _ in range(jobs.qsize())]
            if batch[0]:
                self._commit([job for job in batch if job])
        if self._connection:
            self._connection.close()
            self._connection = None

    def _commit(self, batch: list[_Job]) -> None:
        try:
            connection = self._connection = self._connection or self._open()
            if (level := self._levels[any(job.flush for job in batch)]) != self._level:
                connection.execute(f"PRAGMA synchronous = {level}")
                self._level = level
            with connection:
                results = [job.work(connection) for job in batch]
        except Exception as error:
            # A locked or full database fails every job. Any other error is the fault of one.
            for job in batch:
                if len(batch) == 1 or isinstance(error, sqlite3.OperationalError):
                    job.settle(job.outcome.set_exception, error)
                else:
                    self._commit([job])
        else:
            for job, result in zip(batch, results, strict=True):
                job.settle(job.outcome.set_result, result)

    def _open(self) -> sqlite3.Connection:
        connection = self._connect()
        [(self._level,)] = connection.execute("PRAGMA synchronous")
        [(mode,)] = connection.execute("PRAGMA journal_mode")
        self._levels = {True: self._level, False: _UNFLUSHED if mode == "wal" else self._level}
        return connection


def _close_before_fork() -> None:
    """A child inherits SQLite's record of its locks but not the locks, and so would lose saves."""
    _queueing.acquire()
    for thread in filter(None, [started.stop() for started in _started]):
        thread.join()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_close_before_fork,
        after_in_parent=_queueing.release,
        after_in_child=_queueing.release,
    )
