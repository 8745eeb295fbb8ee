"""Prefixes: of a history, which mostly grows at its end, and of a path."""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate


def shared_prefix(earlier: Sequence[object], later: Sequence[object]) -> int:
    """How many leading items two tuples, two lists or two strings have in common."""
    if later[: len(earlier)] == earlier:
        return len(earlier)
    return _longest(min(len(earlier), len(later)), lambda i, j: earlier[i:j] == later[i:j])


def extends(later: tuple[object, ...], earlier: tuple[object, ...]) -> bool:
    """Whether one tuple of messages starts with another. Unlike a slice, this copies nothing."""
    try:
        return earlier <= later
    except TypeError:  # They differ in a message, and messages have no order.
        return False


def shared_suffix(one: Sequence[object], other: Sequence[object], most: int) -> int:
    """How many trailing items they have in common, up to `most`."""
    return _longest(most, lambda i, j: one[-j : -i or None] == other[-j : -i or None])


def down_to(path: str) -> Iterator[str]:
    """Each path from the root to this one."""
    return accumulate(path.split("/"), "{}/{}".format)


def _longest(most: int, agree: Callable[[int, int], bool]) -> int:
    """Search by halves, so that the items are compared in C."""
    known = 0
    while known < most:
        middle = (known + most + 1) // 2
        known, most = (middle, most) if agree(known, middle) else (known, middle - 1)
    return known
