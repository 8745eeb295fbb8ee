"""After a 429, the calls to that server wait together, and then go a few at a time.

A round is a pause, one call that tests the server, and then ever more calls until one is refused.
"""

from math import inf
from typing import Any
from weakref import WeakValueDictionary

from thena.providers.http.line import Line, now
from thena.providers.http.retry import Retry, backoff

_PATIENCE_SECONDS = 70.0  # Most limits are by the minute.
_ROUNDS_PER_RETRY = 8  # With the default delays, they outlast the patience.
_EXCUSES_PER_RETRY = 20  # So that a request which is never taken ends, while others are served.

_paces: "WeakValueDictionary[int, Pace]" = WeakValueDictionary()


def pace_of(account: int) -> "Pace":
    """The one pace of an account at a server, since a program may make a provider for each run."""
    return _paces.get(account) or _paces.setdefault(account, Pace(account))


class Pace:
    """What the calls of one account know of its server's limit.

    Attributes:
        flying: When each request in flight was sent, the oldest first.
        slowed: The calls that wait, or that were refused and have not ended.
        serves_many: Whether the server has answered calls that overlapped, as a batch's do.
    """

    def __init__(self, account: int) -> None:
        self.flying: dict[object, float] = {}
        self.slowed: set[object] = set()
        self.serves_many = False
        self._account, self._line = account, Line()
        self._rounds = 0  # Since the last reply.
        self._let_go = 0.0  # In this round.
        self._dry_since = self._round_began = self._opens = -inf
        self._refusal_takes = 0.5  # In seconds, at the least.

    def __reduce__(self) -> tuple[Any, ...]:
        return pace_of, (self._account,)

    async def wait(self, since: float) -> None:
        """Wait for the turn of a call that began at `since`."""
        self.slowed.add(waiter := object())
        try:
            await self._line.wait(self._admit, since)
        finally:
            self.slowed.discard(waiter)

    def _admit(self) -> float:
        moment = now()
        if moment < self._opens:
            return self._opens - moment
        # A reply may take minutes, but a call that is not refused at once has been taken.
        self._let_go += 1
        gap = 2 * self._refusal_takes / self._let_go
        self._opens = moment + gap if gap > 0.001 else moment  # No timer is finer.
        return 0

    def served(self, call: object) -> None:
        """Note a reply, while its request is still among those in flight."""
        self._rounds = 0
        if not self.serves_many:
            self.serves_many = len(self.flying) > 1 or len(self.slowed) > (call in self.slowed)

    def refused(
        self, call: object, sent: float, attempt: int, asked: float | None, retry: Retry
    ) -> bool:
        """Note a 429. Returns whether it is the crowd's, and so uses up none of the call's tries.

        That takes a sign that the limit will lift. Without one, the calls pause together only
        as often as one would retry, and then each runs out of tries by itself.
        """
        moment = now()
        with self._line.lock:
            if not self.slowed:
                self._rounds, self._round_began, self._opens = 0, -inf, -inf
            self.slowed.add(call)
            self._refusal_takes = min(self._refusal_takes, moment - sent)
            is_working = min(self.flying.copy().values(), default=inf) < self._round_began
            if is_new := sent >= self._round_began:  # Else it left before the last pause.
                self._dry_since = self._dry_since if self._rounds else moment
                self._rounds, self._round_began, self._let_go = self._rounds + 1, moment, 0
            is_patient = self._rounds <= retry.retries * _ROUNDS_PER_RETRY
            is_patient &= moment - self._dry_since < _PATIENCE_SECONDS or not self._rounds
            self.serves_many &= is_patient
            has_hope = self.serves_many or (is_patient and is_new and is_working)
            if has_hope or self._rounds <= retry.retries:
                # Half a call's own wait, so that the next to test the server is another call.
                guess = backoff(retry, max(self._rounds, 1)) / 2
                is_trusted = asked is not None and self._rounds <= retry.retries
                pause = (asked or 0) if is_trusted else max(asked or 0, guess)
                self._opens = max(self._opens, moment + pause)
            else:
                self._let_go = inf
        return has_hope and attempt <= retry.retries * _EXCUSES_PER_RETRY
