"""The threads that write every report of the process. They end when no run needs them.

The loop's own pool may be full of others' work, and the loop itself may be blocked.
"""

import asyncio
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

Value = TypeVar("Value")

_TICK_SECONDS = 0.5
_MAX_THREADS = 32


class _Unstoppable(asyncio.Future[None]):
    """A task that is cancelled while it awaits this learns of that only once this is done."""

    def cancel(self, msg: object = None) -> bool:
        return False


class _Threads:
    def __init__(self) -> None:
        self.ticking: set[Callable[[], object]] = set()
        self._lock = threading.Lock()
        self._pool: ThreadPoolExecutor | None = None

    def tick(self, callback: Callable[[], object]) -> None:
        """Call back at each tick but the next, until it is taken out of `ticking`."""
        with self._lock:
            self.ticking.add(callback)
            self._started()

    def submit(self, work: Callable[[], Value]) -> Future[Value]:
        try:
            with self._lock:
                return self._started().submit(work)
        except RuntimeError:  # The interpreter is shutting down, and lends no more threads.
            done: Future[Value] = Future()
            done.set_result(work())
            return done

    async def run(self, work: Callable[[], Value]) -> Value:
        return await asyncio.wrap_future(self.submit(work))

    async def outlast(self, work: Callable[[], Value]) -> Value:
        """The same, but a cancellation is too late to count."""
        ended, future = _Unstoppable(), self.submit(work)
        loop = ended.get_loop()
        future.add_done_callback(lambda _: loop.call_soon_threadsafe(ended.set_result, None))
        with suppress(asyncio.CancelledError):
            await ended
        return future.result()

    def _started(self) -> ThreadPoolExecutor:
        if self._pool is None:
            self._pool = ThreadPoolExecutor(_MAX_THREADS, "thena-report")
            threading.Thread(target=self._keep_time, name="thena-report", daemon=True).start()
        return self._pool

    def _keep_time(self) -> None:
        while True:
            due = self.ticking.copy()
            time.sleep(_TICK_SECONDS)
            with self._lock:
                if self._pool and not self.ticking:
                    self._pool.shutdown(wait=False)
                    self._pool = None
                    return
            for callback in due & self.ticking:
                callback()


THREADS = _Threads()
if hasattr(os, "register_at_fork"):  # A child has neither its parent's threads nor its runs.
    os.register_at_fork(after_in_child=lambda: _Threads.__init__(THREADS))
