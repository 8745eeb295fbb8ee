"""The thread that does a SQLite store's work, so that the event loop never waits for the disk."""

import asyncio
import os
import sqlite3
from collections.abc import Callable
from concurrent.futures import Future
from queue import Empty, SimpleQueue
from threading import RLock, Thread
from typing import Any, TypeAlias
from weakref import WeakSet

Work: TypeAlias = Callable[[sqlite3.Connection], Any]
_Job: TypeAlias = tuple[Work, Future[Any]]

_IDLE_SECONDS = 10

_queueing = RLock()
_started: WeakSet["SqliteThread"] = WeakSet()


class SqliteThread:
    """Does work in order on one connection, for any event loop.

    Work that queues up during one commit shares the next, and so one flush of the disk. The thread
    starts on demand and ends when idle, so a store that is never closed leaves nothing behind.
    """

    def __init__(self, connect: Callable[[], sqlite3.Connection]) -> None:
        self._connect = connect
        self._connection: sqlite3.Connection | None = None
        self._jobs: SimpleQueue[_Job | None] | None = None  # A `None` in it is its last item.
        self._thread: Thread | None = None

    def run(self, work: Work) -> asyncio.Future[Any]:
        """The result of `work`, once it is committed. If it fails, it changes nothing."""
        outcome: Future[Any] = Future()
        outcome.set_running_or_notify_cancel()  # It is done even if nobody waits for it any more.
        with _queueing:
            if not (jobs := self._jobs):
                jobs = SimpleQueue()
                thread = Thread(None, self._serve, "thena-checkpoints", (jobs, self._thread))
                thread.daemon = True
                thread.start()
                self._jobs, self._thread = jobs, thread
                _started.add(self)
            jobs.put((work, outcome))
        return asyncio.wrap_future(outcome)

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
            connection = self._connection = self._connection or self._connect()
            with connection:
                results = [work(connection) for work, _ in batch]
        except Exception as error:
            # A locked or full database fails every job. Any other error is the fault of one.
            for work, outcome in batch:
                if len(batch) == 1 or isinstance(error, sqlite3.OperationalError):
                    outcome.set_exception(error)
                else:
                    self._commit([(work, outcome)])
        else:
            for (_, outcome), result in zip(batch, results, strict=True):
                outcome.set_result(result)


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
