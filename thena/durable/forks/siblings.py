"""The branches, items and tool calls that were in flight beside a fork's point.

Each is taken to its end from the saved run, so that none runs twice. One whose later work can't be
told from the work that the fork leaves behind is taken only up to that, and goes on from there.
A tool call that had started can't do that.
"""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import Any, TypeAlias

from msgspec.structs import replace

from thena.durable.forks.paths import beside, is_tool, is_within
from thena.durable.format import Changes, Edit, Progress
from thena.durable.values.codec import encoded
from thena.durable.values.splices import redone, splices
from thena.prefixes import down_to
from thena.runner.invocation import AS_TOOL

Part: TypeAlias = tuple[str, Changes]  # Changes, and the path that started after them, if any.


class Entangled(Exception):
    """A tool call can be neither taken over nor run again. The argument is its path."""


def carried(past: Progress, earlier: Sequence[Part], later: Sequence[Part], at: str) -> list[Part]:
    """What the siblings of `at` did in the `later` parts. `past` is the fold of those `earlier`."""
    started = {path for path, _ in earlier if path} | past.begun.keys()
    open_paths = [path for path in started if path not in past.results and beside(path, at)]
    limits = {beside(path, at) or "": len(later) for path in open_paths}
    drafts = {edit.draft: edit.by for _, part in earlier for edit in part.edits}
    parts: list[Part] = []
    while limits:
        attempt = _Pass(past, at, limits.copy(), drafts.copy())
        parts = [attempt.take(*part) for part in later]
        if attempt.limits == limits:
            break
        limits = attempt.limits  # Without that work, the next one's edits may not fit either.
    everything, taken = [*earlier, *later], [*earlier, *parts]
    for call in sorted(filter(is_tool, open_paths)):
        if _has_run(call, everything) != _has_run(call, taken) and not _nests(call, everything):
            raise Entangled(call)
    return [part for part in parts if part != ("", Changes())]


def _has_run(call: str, parts: Sequence[Part]) -> tuple[bool, bool]:
    """Whether these parts say that its function has started, and that it has ended."""
    ends = call, f"{call}/outcome"
    has_ended = any(end in part.results for _, part in parts for end in ends)
    return any(part.begun.get(call) for _, part in parts), has_ended


def _nests(call: str, parts: Sequence[Part]) -> bool:
    """Whether it is an `as_tool`, which can go on from anywhere inside."""
    return any(path.startswith(f"{call}/{AS_TOOL}.") for path, _ in parts)


class _Pass:
    """One way through the later parts. `limits` has, for each sibling, how many of them count."""

    def __init__(
        self, past: Progress, at: str, limits: dict[str, int], drafts: dict[int, list[str]]
    ) -> None:
        self.limits, self._at, self._drafts, self._index = limits, at, drafts, -1
        self._sibling = cache(partial(beside, at=at))
        self._saved = Progress(texts=past.texts.copy())
        self._fork = Progress(texts=past.texts.copy(), drafts=past.drafts.copy())
        self._calls = defaultdict[str, set[str]](set)  # Each one's tools that are running.
        self._idle: dict[str, int] = {}  # The last part before which each had none.

    def take(self, mark: str, part: Changes) -> Part:
        self._index += 1
        self._stop_the_entangled(part)
        taken = Changes(edits=[new for edit in part.edits for new in self._edits(edit)])
        for field in ("routes", "begun", "results", "values", "lists"):
            changes: dict[str, Any] = getattr(part, field)
            setattr(taken, field, {path: changes[path] for path in changes if self._counts(path)})
        taken.kept = [n for n in part.kept if any(map(self._counts, self._drafts.get(n, ())))]
        self._fork.add(Changes(kept=taken.kept))
        written = encoded([taken.results, taken.lists]) if part.call_ids else b""
        taken.call_ids = [call_id for call_id in part.call_ids if encoded(call_id) in written]
        self._follow_calls(mark, taken)
        return mark if mark and self._counts(mark) else "", taken

    def _counts(self, path: str) -> bool:
        return self._index < self.limits.get(self._sibling(path) or "", 0)

    def _stop(self, path: str) -> None:
        """Take the sibling only up to here, or else to before the tool that it is in."""
        if self._counts(path) and (sibling := self._sibling(path)):
            self.limits[sibling] = self._idle[sibling] if self._calls[sibling] else self._index

    def _follow_calls(self, mark: str, taken: Changes) -> None:
        for path in filter(is_tool, taken.begun):
            if not self._calls[sibling := self._sibling(path) or ""]:
                self._idle[sibling] = self._index
            self._calls[sibling].add(path)
        # A call that has nested a run can be resumed inside.
        for path in (*taken.results, *[*down_to(mark)][:-1]):
            self._calls[self._sibling(path) or ""].discard(path)

    def _stop_the_entangled(self, part: Changes) -> None:
        """A stop cuts steps short, and the calls of one turn share its memory."""
        if any(is_within(self._at, run) and new.get("stopped") for run, new in part.values.items()):
            for sibling in self.limits:
                if not is_tool(sibling):
                    self._stop(sibling)
        scopes = [scope for scope, lists in part.lists.items() if "memory" in lists]
        for path in part.results if scopes else ():
            sibling = self._sibling(path) or ""
            if is_tool(sibling) and any(is_within(sibling, scope) for scope in scopes):
                self._stop(path)

    def _edits(self, edit: Edit) -> Iterator[Edit]:
        """The edit as it applies to the fork's text, if a sibling made it."""
        self._drafts[edit.draft], owner = edit.by, edit.key.rpartition("#")[0]
        if not is_within(self._at, owner):
            yield from [edit] if self._counts(owner) else ()
            return
        before = self._saved.texts.get(edit.key)
        self._saved.add(Changes(edits=[replace(edit, draft=0)]))
        if (now := self._fork.texts.get(edit.key)) is None and not isinstance(edit.text, str):
            self._stop_all(edit.by)
        elif now is None:  # The first text of a state that nobody had touched yet.
            yield self._applied(edit)
        elif isinstance(edit.text, str):  # A resume took the drafts back.
            resumed = replace(self._fork, texts=self._fork.texts.copy())
            resumed.take_back_drafts()
            yield self._applied(Edit(edit.key, resumed.texts[edit.key]))
        elif before and edit.by and all(map(self._counts, edit.by)):
            new = self._saved.texts[edit.key]
            try:
                if now != before:
                    new = encoded(redone(*map(json.loads, (before, new, now)))).decode()
            except ValueError:
                self._stop_all(edit.by)
            else:
                yield self._applied(replace(edit, text=list(splices(now, new))))
        else:
            self._stop_all(edit.by)

    def _applied(self, edit: Edit) -> Edit:
        self._fork.add(Changes(edits=[edit]))
        return edit

    def _stop_all(self, paths: list[str]) -> None:
        for path in paths:
            self._stop(path)
