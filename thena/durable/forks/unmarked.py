"""The point of a fork in entries of version 1, which do not say where each step and call began.

They are cut before the first entry that tells of the path. That entry may also hold earlier work,
whose replies and results are added, so that the runner comes to the same conversation again.
"""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

from thena.durable.forks.paths import is_tool, is_within
from thena.durable.format import Progress
from thena.durable.salvage import is_step, reached
from thena.durable.upgrade_v1 import recalls_of
from thena.prefixes import down_to


class _Lost(Exception):
    """Earlier work can't be told from later work."""


def places_in(whole: Progress) -> list[str]:
    """The runs, steps and calls that the fold of a run tells of."""
    names = (path.rpartition("/") for path in dict.fromkeys([*whole.begun, *whole.results]))
    found = ("".join(parts) for parts in names if re.match(r"(tool|chat)\d+$|.*:", parts[2]))
    return [whole.root, *found]


def progress_before(at: str, fold: Callable[[int], Progress], entries: int) -> Progress | None:
    """`fold` takes that many entries. `None` if they do not tell how the run stood at `at`."""
    whole = fold(entries)

    def first(holds: Callable[[Progress], bool]) -> int:
        return bisect_left(range(1, entries + 1), True, key=lambda count: holds(fold(count))) + 1

    if re.search(r"/chat(?!1$)\d+$", at):
        return None
    if "task" in whole.values.get(at, {}) and (inner := reached(whole)[at]):
        is_run = at == whole.root or not is_step(at.rpartition("/")[2])
        at = f"{at}/{inner[0]}" if is_run else at
    at = at.removesuffix("/chat1")
    count = max(first(lambda progress: _tells_of(progress, at)) - 1, 1)
    past = fold(count)
    filling = _Filling(past, whole, at)
    try:
        filling.up_to_the_path()
    except _Lost:
        return None
    if filling.added:
        ended = first(lambda progress: filling.ended <= progress.results.keys())
        later = fold(min(max(ended, count + 1), entries))
        if _shared(fold(count), filling.copied) != _shared(later, filling.copied):
            return None
    return past


def _tells_of(progress: Progress, at: str) -> bool:
    paths = (*progress.results, *progress.values, *progress.begun_paths)
    return any(is_within(path, at) for path in paths)


def _shared(progress: Progress, apart: list[str]) -> dict[str, Any]:
    """What a user's code may have changed, and no result tells, outside the paths `apart`."""
    found: dict[str, Any] = dict(progress.texts)
    for path, values in progress.values.items():
        found[f"{path}#stopped"] = values.get("stopped")
    for path in progress.lists:
        found[f"{path}#memory"] = progress.edited(path, "memory")[1]
    return {
        key: value
        for key, value in found.items()
        if value and not any(is_within(key.rpartition("#")[0], path) for path in apart)
    }


class _Filling:
    """Adds to `past` the work of `whole` that came before `at`, or ran beside it.

    Attributes:
        added: Whether `past` lacked any.
        ended: The steps and calls that it had unfinished.
        copied: The paths that were taken as they stand, with `at`.
    """

    def __init__(self, past: Progress, whole: Progress, at: str) -> None:
        self._past, self._whole, self._at, self._inside = past, whole, at, reached(whole)
        self.added, self.ended, self.copied = False, set[str](), [at]

    def up_to_the_path(self) -> None:
        for outer, inner in pairwise(down_to(self._at)):
            self._past.begun[outer] = True
            for name, result in recalls_of(self._whole.values.get(outer, {})).items():
                is_verdict = name.startswith(("verdict", "on_fail"))
                if name != "outcome" and not (
                    is_verdict and _order(name)[1] >= _order(inner)[1][:1]
                ):
                    self._recall(f"{outer}/{name}", result)
            for path in self._children(outer):
                if path != inner and (_order(path) < _order(inner) or _tells_of(self._past, path)):
                    self._take(path)

    def _take(self, path: str) -> None:
        past, whole = self._past, self._whole
        if path in past.results:
            return
        self.added = True
        self.ended |= {path} & whole.results.keys()
        if self._stands_alone(path):
            self.copied.append(path)
            for field in ("results", "begun", "values", "lists", "texts"):
                saved = getattr(whole, field).items()
                inner = {k: v for k, v in saved if is_within(k.partition("#")[0], path)}
                getattr(past, field).update(inner)
            return
        recalls, children = recalls_of(whole.values.get(path, {})), [*self._children(path)]
        if not (recalls or any(is_step(child.rpartition("/")[2]) for child in children)):
            raise _Lost  # A function, whose changes are in the conversation alone.
        past.begun[path] = True
        for name, result in recalls.items():
            self._recall(f"{path}/{name}", result)
        for child in children:
            self._take(child)

    def _recall(self, path: str, result: Any) -> None:
        self.added |= path not in self._past.results
        self._past.results.setdefault(path, result)

    def _children(self, outer: str) -> Iterator[str]:
        names = self._inside[outer]
        return (f"{outer}/{name}" for name in names if ":" in name or is_tool(f"/{name}"))

    def _stands_alone(self, path: str) -> bool:
        """A call, a nested run, an item or a branch leaves the conversation round it as it is."""
        outer, _, name = path.rpartition("/")
        is_branch = outer.endswith(":parallel") and len(self._inside[outer]) > 1
        return is_branch or not is_step(name) or "items" in self._whole.values.get(outer, {})


def _order(path: str) -> tuple[bool, list[int]]:
    position = path.rpartition("/")[2].partition(":")[0]
    return is_tool(path), [*map(int, re.findall(r"\d+", position))]
