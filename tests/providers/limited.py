"""The ways in which servers enforce a limit. Each gives the seconds to wait, or 0 to admit."""

import time
from collections import deque


def fixed(limit, seconds):
    counts = {}

    def wait():
        window, into = divmod(time.monotonic(), seconds)
        counts[window] = counts.get(window, 0) + 1
        return 0 if counts[window] <= limit else seconds - into

    return wait


def sliding(limit, seconds):
    admitted = deque(maxlen=limit)

    def wait():
        now = time.monotonic()
        if len(admitted) == limit and now < admitted[0] + seconds:
            return admitted[0] + seconds - now
        admitted.append(now)
        return 0

    return wait


def bucket(limit, seconds):
    level, filled = limit, time.monotonic()

    def wait():
        nonlocal level, filled
        now = time.monotonic()
        level, filled = min(limit, level + (now - filled) * limit / seconds), now
        if level < 1:
            return (1 - level) * seconds / limit
        level -= 1
        return 0

    return wait


LIMITERS = (fixed, sliding, bucket)
