"""One run of one case, scored and masked."""

from asyncio import CancelledError
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, SupportsFloat, TypeAlias

from thena.app.handle import Run, was_cancelled
from thena.evals.cases import Case
from thena.evals.judging import Hearing, hearing
from thena.evals.results import Trial
from thena.runner.halts import is_being_cancelled, resolve
from thena.text import described
from thena.usage import Usage
from thena.values.results import RunResult

Scorer: TypeAlias = Callable[[RunResult[Any], Case], float | Awaitable[float]]

_LARGEST = 1e150  # Sums and squares of larger ones overflow.


async def scored(
    run: Run[Any], case: Case, scorers: Mapping[str, Scorer], mask: Callable[[Any], str]
) -> Trial:
    """Wait for a run, and score it. What goes wrong in either is a 0, with its cause."""

    def cause(raised: BaseException) -> str:
        # A step or a scorer may also have awaited some other task that was cancelled.
        if isinstance(raised, CancelledError) and is_being_cancelled():
            raise raised
        return mask(described(raised)) or type(raised).__name__

    try:
        result = await run
        error = None if result.status == "done" else f"It ended as {result.status!r}."
    except (Exception, CancelledError) as raised:
        if was_cancelled(run):  # As by closing its app.
            raise
        result, error = run.so_far, cause(raised)
    output, scores, judge_usage = mask(result.output), dict.fromkeys(scorers, 0.0), Usage()
    errors, reasons = {}, {}
    for name, scorer in scorers.items() if error is None else ():
        token = hearing.set(heard := Hearing())
        try:
            scores[name] = _number(await resolve(scorer(result, case)))
        except (Exception, CancelledError) as raised:
            errors[name] = cause(raised)
        finally:
            hearing.reset(token)
        judge_usage += heard.usage
        if heard.reasons:
            reasons[name] = mask("\n".join(heard.reasons))
    return Trial(
        run_id=run.id,
        status=result.status,
        output=output,
        error=error,
        scores=scores,
        scorer_errors=errors,
        reasons=reasons,
        usage=result.usage,
        judge_usage=judge_usage,
    )


def _number(score: object) -> float:
    if isinstance(score, str) or not isinstance(score, SupportsFloat):
        raise TypeError(f"a score is a bool or a number, not {type(score).__name__}")
    if not abs(number := float(score)) <= _LARGEST:  # Nor is NaN.
        raise ValueError(f"a score is a finite number within ±{_LARGEST}, not {number}")
    return number
