"""Edits to the JSON text of a user's value: found, applied and taken back.

Text is compared because encoding and comparing it are both done in C, and tell 1 from `True`.
"""

import json
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

from thena.prefixes import shared_prefix, shared_suffix

Splice: TypeAlias = tuple[int, int, str]  # What lay from one offset to another is now this text.

_ANCHOR = 64
_ABSENT = object()


def splices(old: str, new: str, offset: int = 0) -> Iterator[Splice]:
    """What makes `new` of `old`, from left to right. Edits that lie far apart stay apart."""
    start = shared_prefix(old, new)
    end = shared_suffix(old, new, min(len(old), len(new)) - start)
    old, new, offset = old[start : len(old) - end], new[start : len(new) - end], offset + start
    middle, found = len(old) // 2, -1
    if middle > _ANCHOR:
        anchor, moved = old[middle : middle + _ANCHOR], middle + len(new) - len(old)
        # Text that repeats itself matches in many places, so the likeliest are tried first.
        likely = (at for at in (middle, moved) if at >= 0 and new.startswith(anchor, at))
        found = next(likely, None) or new.find(anchor, max(min(middle, moved) - _ANCHOR, 0))
    if found >= 0:
        yield from splices(old[:middle], new[:found], offset)
        yield from splices(old[middle:], new[found:], offset + middle)
    elif old or new:
        yield offset, offset + len(old), new


def spliced(old: str, edits: Sequence[Splice]) -> str:
    parts, done = list[str](), 0
    for start, end, text in edits:
        parts += old[done:start], text
        done = end
    return "".join([*parts, old[done:]])


def taken_back(before: str, after: str, now: str) -> str:
    """`now` without the edit from `before` to `after`, save where a later one has built on it."""
    return before if now == after else json.dumps(_undone(*map(json.loads, (before, after, now))))


def _undone(before: Any, after: Any, now: Any) -> Any:
    if before == after:
        return now
    if now == after:
        return before
    if before is _ABSENT and type(after) in (dict, list):  # Others have since added to it.
        before = type(after)()
    if type(before) is type(after) is type(now) is dict:
        forms = before, after, now
        parts = {key: _undone(*(one.get(key, _ABSENT) for one in forms)) for key in now | before}
        return {key: part for key, part in parts.items() if part is not _ABSENT}
    if type(before) is type(after) is type(now) is list:
        if len(before) == len(after) <= len(now):
            return [*map(_undone, before, after, now), *now[len(after) :]]
        start = shared_prefix(before, after)
        end = shared_suffix(before, after, min(len(before), len(after)) - start)
        added, removed = after[start : len(after) - end], before[start : len(before) - end]
        if now[start : start + len(added)] == added:
            return now[:start] + removed + now[start + len(added) :]
    return now


def redone(before: Any, after: Any, now: Any) -> Any:
    """The JSON value `now`, with the edit from `before` to `after`. A number counts as a tally.

    Raises:
        ValueError: If the edit builds on something that `now` lacks.
    """
    if before == after:
        return now
    if now == before:
        return after
    if now is _ABSENT and type(before) in (int, float, list):
        now = type(before)()
    if {type(before), type(after), type(now)} <= {int, float}:
        return now + (after - before)
    if type(before) is type(after) is type(now) is dict:
        forms = before, after, now
        parts = {key: redone(*(one.get(key, _ABSENT) for one in forms)) for key in now | after}
        if (before.keys() - after.keys()) <= now.keys():
            return {key: part for key, part in parts.items() if part is not _ABSENT}
    if type(before) is type(after) is type(now) is list:
        if after[: len(before)] == before:
            return now + after[len(before) :]
        if len(before) == len(after) == len(now):
            return [*map(redone, before, after, now)]
    raise ValueError("the edits overlap")
