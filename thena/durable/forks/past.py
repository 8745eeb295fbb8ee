"""A saved run up to just before a path, as the first entry of a new one."""

import re
import sys
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from typing import Any

from msgspec import Raw
from msgspec.structs import asdict, replace

from thena.durable.forks.paths import is_tool, is_within
from thena.durable.forks.siblings import Entangled, Part, carried
from thena.durable.forks.unmarked import places_in, progress_before
from thena.durable.format import Changes, Edit, Progress, decode_entry
from thena.durable.reading import fold
from thena.durable.salvage import heritage
from thena.durable.values.codec import encoded
from thena.errors import CheckpointError
from thena.prefixes import down_to
from thena.usage import Usage


def past_of(
    run_id: str, entries: Sequence[bytes], thread: Progress | None, whole: Progress, at: str
) -> list[Part]:
    """The result needs neither the saved run, whose fold is `whole`, nor that run's `thread`."""
    if inside := re.match(r"(.*?/tool\d+)/tool\.\d+'*:", at):
        raise CheckpointError(
            f"Run {run_id!r} can't be forked inside the ctx.run of a tool, whose function would "
            f"have to run again. Fork it at {inside[1]}."
        )
    parts = [*_parts(run_id, entries, thread, whole)]
    try:
        taken = _up_to_mark(parts, at) or _up_to_unsaved_call(parts, whole, at)
    except Entangled as call:
        raise CheckpointError(
            f"Run {run_id!r} can't be forked at {at}: the tool call at {call} ran at the same "
            "time, and their changes to the state or the memory can't be told apart. "
            "Fork it at that call, or at a step round both."
        ) from None
    if taken is None:
        taken = [("", _snapshot(_up_to_entry(run_id, entries, thread, whole, parts, at)))]
    _withdraw_approvals(taken)
    taken.append(("", Changes(values={whole.root: asdict(Usage())})))
    before: Any = [(path, Raw(encoded(part))) for path, part in taken]
    return [*before]


def _parts(
    run_id: str, entries: Sequence[bytes], thread: Progress | None, whole: Progress
) -> Iterator[Part]:
    if thread:
        start = heritage(thread, whole.root)
        start.texts = {key: text for key, text in start.inherited.items() if key in whole.texts}
        yield "", _snapshot(start)
    decoded = [decode_entry(run_id, number, entry) for number, entry in enumerate(entries)]
    if old := sum(version == 1 for version, _ in decoded):
        yield "", _snapshot(fold(run_id, entries[:old], None))
    for _, changes in decoded[old:]:
        for path, part in (*changes.before, ("", changes)):
            yield (
                path,
                replace(part, before=[], thread=None, report=None, pending=None, ending=None),
            )


def _up_to_mark(parts: list[Part], at: str) -> list[Part] | None:
    """The first time that `at` started. A run's own path stands for its first step."""
    marks = (n for n, (path, _) in enumerate(parts) if path and is_within(path, at))
    if (index := next(marks, None)) is None:
        return None
    path, last = parts[index]
    earlier = [*parts[:index], ("", last)]
    past = _folded(earlier)
    turn = path.rpartition("/")[0] if path.endswith("/chat1") else None
    traces = (*past.results, *past.begun_paths)
    if any(is_within(one, at) or one == f"{turn}/reply1" for one in traces):
        return None  # It had started in entries that have no marks.
    return earlier + carried(past, earlier, parts[index + 1 :], path)


def _up_to_unsaved_call(parts: list[Part], whole: Progress, at: str) -> list[Part] | None:
    """A run that was killed in a turn's first model call has saved only the turn's start."""
    turn, _, name = at.rpartition("/")
    is_open = whole.begun.get(turn) and whole.results.keys().isdisjoint([turn, f"{turn}/reply1"])
    return _up_to_mark(parts, turn) if name == "chat1" and is_open else None


def _up_to_entry(
    run_id: str,
    entries: Sequence[bytes],
    thread: Progress | None,
    whole: Progress,
    parts: list[Part],
    at: str,
) -> Progress:
    known = {*places_in(whole), *(path for path, _ in parts)}
    if at not in known - {""}:
        near = get_close_matches(at, known - {""}, n=5, cutoff=0)
        raise CheckpointError(
            f"Run {run_id!r} has no step, model call or tool call at {at!r}. The nearest are:\n"
            + "\n".join(f"  {path}" for path in near)
        )
    if progress := progress_before(at, lambda n: fold(run_id, entries[:n], thread), len(entries)):
        return progress
    raise CheckpointError(
        f"Run {run_id!r} can't be forked at {at}: an older thena saved the work before and after "
        "that point together. Fork it at a step round that path, or run it again."
    )


def _folded(parts: list[Part]) -> Progress:
    (progress := Progress()).add(Changes(before=parts))
    return progress


def _snapshot(progress: Progress) -> Changes:
    """The changes that lead from nothing to this fold."""
    inherited = range(sys.maxsize)  # However much a branch began with.
    return Changes(
        root=progress.root or None,
        shape=progress.shape or None,
        routes=progress.routes,
        begun=progress.begun,
        results=progress.results,
        values=progress.values,
        lists={
            path: {field: progress.edited(path, field, inherited) for field in lists}
            for path, lists in progress.lists.items()
        },
        edits=[Edit(key, text) for key, text in progress.texts.items()],
        call_ids=progress.call_ids,
    )


def _withdraw_approvals(parts: list[Part]) -> None:
    """A decision on a call that has yet to run is the saved run's, which may still act on it."""
    progress = _folded(parts)
    for _, part in parts:
        for path in [path for path in part.results if path.endswith(("/decision", "/edit"))]:
            call = path.rpartition("/")[0]
            is_over = not progress.results.keys().isdisjoint([*down_to(call), f"{call}/outcome"])
            if is_tool(call) and not (is_over or progress.begun.get(call)):
                del part.results[path]
