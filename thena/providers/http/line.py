"""Calls that wait to be sent, in order, on any number of event loops."""

import asyncio
from bisect import insort
from collections.abc import Callable
from contextlib import suppress
from operator import attrgetter
from threading import RLock

from msgspec import Struct

# A loop may be stopped with its call first in line, and then nobody wakes the second.
_LOOK_AGAIN_SECONDS = 1.0


def now() -> float:
    """The running loop's clock, which every loop of a process shares."""
    return asyncio.get_running_loop().time()


class _Waiter(Struct, eq=False):
    since: float
    loop: asyncio.AbstractEventLoop
    woken: asyncio.Event


class Line:
    """A queue whose first call alone may go. Its owner keeps what decides that under `lock`."""

    def __init__(self) -> None:
        self.lock = RLock()  # The garbage collector may end a waiter while it is held.
        self._waiters: list[_Waiter] = []

    async def wait(self, admit: Callable[[], float], since: float) -> None:
        """Return once no older call waits and `admit` gives 0, not the seconds left to wait."""
        loop = asyncio.get_running_loop()
        waiter = _Waiter(since, loop, asyncio.Event())
        with self.lock:
            insort(self._waiters, waiter, key=attrgetter("since"))
        try:
            while True:
                with self.lock:
                    left = admit() if self._first() is waiter else _LOOK_AGAIN_SECONDS
                    waiter.woken.clear()
                if left <= 0:
                    return
                timer = loop.call_later(min(left, _LOOK_AGAIN_SECONDS), waiter.woken.set)
                try:
                    await waiter.woken.wait()
                finally:
                    timer.cancel()
        finally:
            with self.lock:
                self._waiters.remove(waiter)
                self.wake()

    def wake(self) -> None:
        """Have the first call ask again."""
        with self.lock, suppress(RuntimeError):  # Its loop has just closed.
            if first := self._first():
                first.loop.call_soon_threadsafe(first.woken.set)

    def _first(self) -> _Waiter | None:
        return next((waiter for waiter in self._waiters if waiter.loop.is_running()), None)
