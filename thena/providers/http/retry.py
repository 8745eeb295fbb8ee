"""When a failed HTTP request is made again."""

import random
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from math import inf

from thena.errors import DefinitionError, ProviderError

LONGEST_WAIT = 120.0


@dataclass(frozen=True)
class Retry:
    """Retries 408, 425, 429, 5xx, timeouts and dropped connections, with jittered backoff.

    A server's `Retry-After` replaces the backoff. If it asks for over two minutes, the call fails.
    A 429 slows all calls to the model together. While the server serves others, it uses up no try.
    By default that ends once a call is refused 60 times, or nobody is served for 70 seconds.

    Attributes:
        retries: How many more requests may follow the first.
        initial_delay: Seconds before the first retry. Each later one waits twice as long.
        max_delay: Where the doubling stops.
        on_retry: Called as `on_retry(error, attempt, delay)` before each wait, with the number
            of the attempt that failed, from 1. It may be async.
    """

    retries: int = 3
    initial_delay: float = 0.5
    max_delay: float = 8.0
    on_retry: Callable[[ProviderError, int, float], object] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.retries, int) or self.retries < 0:
            raise DefinitionError("Retry: retries is a whole number, 0 or more.")
        delays = (self.initial_delay, self.max_delay)
        if not all(isinstance(delay, int | float) and 0 <= delay < inf for delay in delays):
            raise DefinitionError("Retry: initial_delay and max_delay are seconds, 0 or more.")
        if self.on_retry is not None and not callable(self.on_retry):
            raise DefinitionError("Retry: on_retry is a function of (error, attempt, delay).")


DEFAULT_RETRY = Retry()


def backoff(retry: Retry, attempt: int) -> float:
    """Seconds to wait after the failure of request number `attempt`."""
    doubled = retry.initial_delay * 2.0 ** min(attempt - 1, 64)
    return min(doubled, retry.max_delay) * random.uniform(0.75, 1.0)


def asked_wait(headers: Mapping[str, str]) -> float | None:
    """The seconds that a response asks us to wait, if it does so in a usable form.

    Zero is not one: Azure sends `retry-after-ms: 0` beside a `retry-after` that it means.
    """
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        with suppress(ValueError):
            if 0 < (seconds := float(headers.get(name, "")) * unit) < inf:
                return seconds
    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(headers.get("retry-after", "")):
            return max(0.0, mktime_tz(date) - time.time())
    return None
