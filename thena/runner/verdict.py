"""Whether a loop goes on after an iteration."""

from math import inf
from typing import Any, TypeAlias
from zlib import crc32

from thena.graph.context import until_answered
from thena.graph.steps import Loop
from thena.runner.place import Place
from thena.runner.turn import hear
from thena.text import readable
from thena.values.results import StoppedBy, Turn

# Why the loop stops, if it does, the failures in a row, and the marks of the latest failed calls.
Verdict: TypeAlias = tuple[StoppedBy | None, int, *tuple[int, ...]]

_MARKS_KEPT = 16


async def verdict(loop: Loop[Any], earlier: Verdict, at: Place) -> Verdict:
    n, path = at.iteration.number, at.iteration.path
    outcome = at.scope.outcome_under(path)
    fails, marks = (
        _failures(at.scope.turns_under(path), earlier) if outcome == "failed" else (0, ())
    )
    if fails and loop.on_fail:
        await at.recall(f"on_fail{n}", _on_fail, loop, fails)
    is_last = n >= (loop.max_iterations or inf)
    if at.run.standing.stopped:
        return "stop", fails
    if loop.until is until_answered:  # It is no code of the user's, and so needs no save.
        if (met := outcome == "answered") and at.inbox and not is_last:
            await hear(at)  # At once, so that no other loop, or later iteration, goes on for them.
            met = False
    else:
        met = await at.hook(f"until{n}", loop.until)
    if met or at.run.standing.stopped:
        return "until" if met else "stop", fails
    if fails >= (loop.max_fails or inf):
        return "max_fails", fails
    return "max_iterations" if is_last else None, fails, *marks


def _failures(turns: tuple[Turn, ...], earlier: Verdict) -> tuple[int, tuple[int, ...]]:
    """A tool that fails a new call is no sign of a stuck model, so the count starts again."""
    fails, known = earlier[1], earlier[2:]
    calls = [(call.name, call.arguments) for turn in turns if turn.ran_tool for call in turn.calls]
    new = {crc32(readable([name, sorted(given.items())]).encode()) for name, given in calls}
    new.difference_update(known)
    return 1 if new else fails + 1, (*known, *sorted(new))[-max(_MARKS_KEPT, len(calls)) :]


async def _on_fail(loop: Loop[Any], fails: int, at: Place) -> None:
    await at.hook(f"on_fail{at.iteration.number}", loop.on_fail, after=(fails,))
