"""Requests in flight share one timer, since aiohttp's timers for each cost 5% of a turn."""

import asyncio
from math import inf
from weakref import WeakValueDictionary

from aiohttp import ClientResponse
from aiohttp.http import HttpProcessingError

# By loop and period. The timer holds each set, so a loop that closes takes its own with it.
_watches: "WeakValueDictionary[tuple[int, float], set[Watch]]" = WeakValueDictionary()


class Watch:
    """Ends the current task's request once it has been silent for `limit` seconds."""

    __slots__ = ("_cancels", "_heard", "_limit", "_silence", "_task", "loop", "peers", "response")

    def __init__(self, limit: float | None) -> None:
        self.response: ClientResponse | None = None
        self._heard, self._silence = -2, 0.0
        self.loop = loop = asyncio.get_running_loop()
        task: asyncio.Task[object] = asyncio.current_task(loop)  # type: ignore[assignment]
        self._task, self._cancels, self._limit = task, task.cancelling(), limit or inf
        key = id(loop), 0.25 if self._limit > 2 else self._limit / 8
        if (peers := _watches.get(key)) is None:
            peers = _watches[key] = set()
            loop.call_later(key[1], _tick, key, peers)
        self.peers = peers
        peers.add(self)

    def take_back_cancel(self) -> bool:
        """Whether this watch alone cancelled the task, which is then no longer cancelled."""
        return self._silence >= self._limit and self._task.uncancel() <= self._cancels

    def check(self, period: float) -> None:
        """Note that `period` seconds have passed."""
        response = self.response
        heard = response.content.total_bytes if response else -1
        self._silence, self._heard = self._silence + period if heard == self._heard else 0, heard
        # When chunk framing breaks, aiohttp tells the connection and never the body's reader.
        protocol = response.connection.protocol if response and response.connection else None
        error = None if protocol is None else protocol.exception()
        if response and not response.content.is_eof() and isinstance(error, HttpProcessingError):
            response.content.set_exception(error)
        elif self._silence >= self._limit:
            self.peers.discard(self)
            if response:
                response.content.set_exception(TimeoutError())
            else:
                self._task.cancel()


def _tick(key: tuple[int, float], peers: set[Watch]) -> None:
    for watch in list(peers):
        watch.check(key[1])
    if peers:
        asyncio.get_running_loop().call_later(key[1], _tick, key, peers)
    else:
        del _watches[key]
