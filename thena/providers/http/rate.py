"""A limit on the requests and the tokens in every window of time."""

from dataclasses import astuple, dataclass
from heapq import heappop, heappush
from itertools import count
from math import inf
from typing import Any, Self

from msgspec import Struct

from thena.errors import DefinitionError, ProviderError
from thena.providers.http.line import Line, now

_FIRST_REPLY_TOKENS = 1024  # What a reply is taken to need, until one has been counted.
_LONGEST_LAG = 0.25  # In seconds. Any more is taken for a longer reply.


@dataclass(frozen=True, eq=False)
class Rate:
    """A limit for `limit=`, which holds in every window, across all providers that are given it.

    Each HTTP try counts. A call that does not fit waits, and waiting calls go in order.

    Threads and event loops share it, and processes do not. The estimate is a token for four bytes,
    1,000 for each picture or file, and `Sampling.max_tokens` or what replies have lately taken. A
    request that would never fit raises `ProviderError`. Since a server counts a request as it
    arrives, each is counted 3% longer than the window, up to 2 seconds, and more if it lagged.

    Attributes:
        requests: The most requests in a window.
        tokens: The most input and output tokens. They are estimated, and corrected by the reply.
        seconds: The window's length.
    """

    requests: int | None = None
    tokens: int | None = None
    seconds: float = 60

    def __post_init__(self) -> None:
        limits = [limit for limit in (self.requests, self.tokens) if limit is not None]
        if not limits or not all(type(limit) is int and limit > 0 for limit in limits):
            raise DefinitionError("Rate: give requests=, tokens= or both, as whole numbers from 1.")
        if type(self.seconds) not in (int, float) or not 0 < self.seconds < inf:
            raise DefinitionError("Rate: seconds is the window's length, above 0.")
        vars(self)["_window"] = _Window(self.requests or inf, self.tokens or inf, self.seconds)

    def __deepcopy__(self, memo: object) -> Self:
        return self  # A copy of a provider has the same account.

    def __reduce__(self) -> tuple[Any, ...]:
        return Rate, astuple(self)

    async def _slot(self, place: str, tokens: int, is_open_ended: bool) -> "Slot":
        """Wait for room for one request. `is_open_ended` if `tokens` leaves out its reply."""
        if self.tokens and tokens > self.tokens:
            raise ProviderError(
                f"{place} was not asked: the request takes about {tokens} tokens, any max_tokens "
                f"included, and would never fit {self}. Send less, or raise the limit."
            )
        window: _Window = vars(self)["_window"]
        slot = Slot(window, tokens, is_open_ended)
        await window.line.wait(slot.admit, now())
        return slot


class _Window:
    """What is held of a rate. The heap also has the earlier ends of slots whose end has moved."""

    def __init__(self, requests: float, tokens: float, seconds: float) -> None:
        self.line, self.seconds, self.all_tokens = Line(), seconds, tokens
        self.requests_left, self.tokens_left = requests, tokens
        self.ends: list[tuple[float, int, Slot]] = []
        self.order = count()
        self.excess: float | None = None  # By how much replies have lately passed their estimate.
        self.quickest = inf  # Of the servers' answers, in seconds.

    def expire(self) -> float:
        """Give back what has left the window. Returns the seconds until more may."""
        moment = now()
        while self.ends and self.ends[0][0] <= moment:
            end, _, slot = heappop(self.ends)
            if slot.end == end:
                slot.hold(0, 0)
        return self.ends[0][0] - moment if self.ends else inf


class Slot(Struct, eq=False):
    """One request's share of a window, from when it is let go until a window after it arrived."""

    window: _Window
    estimate: int
    is_open_ended: bool
    requests: int = 0
    tokens: float = 0
    sent: float = inf
    is_early: bool = False  # It left before any answer, so all may be slowed by connecting.
    end: float = inf

    def admit(self) -> float:
        window = self.window
        left, excess = window.expire(), window.excess
        if excess is None:
            excess = _FIRST_REPLY_TOKENS * self.is_open_ended
        tokens = min(self.estimate + round(excess), window.all_tokens)
        if window.requests_left < 1 or window.tokens_left < tokens:
            return left
        self.hold(1, tokens)
        return 0

    def hold(self, requests: int, tokens: float) -> None:
        with self.window.line.lock:
            self.window.requests_left += self.requests - requests
            self.window.tokens_left += self.tokens - tokens
            self.requests, self.tokens = requests, tokens

    def give_back(self) -> None:
        """The request was never sent."""
        self.hold(0, 0)
        self.window.line.wake()

    def leaves(self) -> None:
        """The request is being sent."""
        self.sent, self.is_early = now(), self.window.quickest == inf
        self._arrived_by(self.sent + 2 * self._margin)

    def is_answered(self, is_refused: bool) -> None:
        """The server counts from the arrival, which lies between the sending and this moment.

        Most of that time is the model's work, which the quickest answer had too. So the request
        was late by a margin at most, and by as much as its answer lagged behind that one.
        """
        window, took = self.window, now() - self.sent
        with window.line.lock:
            window.quickest = min(window.quickest, took)
            self.hold(self.requests, 0 if is_refused else self.tokens)
            lag = took if self.is_early else took - window.quickest
            self._arrived_by(self.sent + min(took, self._margin + min(lag, _LONGEST_LAG)))

    def used(self, tokens: int) -> None:
        """Correct the estimate, and learn from it."""
        window, excess = self.window, max(tokens - self.estimate, 0)
        with window.line.lock:
            window.excess = max(excess, 0.9 * (window.excess or 0) + 0.1 * excess)
            window.expire()
            if self.requests:
                self.hold(1, tokens)
                window.line.wake()
            else:  # It outlasted its window, so the reply counts in this one.
                self.hold(0, excess)
                self._arrived_by(now())

    @property
    def _margin(self) -> float:
        return min(0.03 * self.window.seconds, 2.0)

    def _arrived_by(self, moment: float) -> None:
        window = self.window
        with window.line.lock:
            self.end = moment + window.seconds
            heappush(window.ends, (self.end, next(window.order), self))
            window.line.wake()
