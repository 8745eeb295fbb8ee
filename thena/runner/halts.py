"""How work is awaited, run side by side, and brought to a halt."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Sequence
from contextlib import suppress
from inspect import isawaitable
from itertools import chain
from typing import Any, TypeVar

from thena.errors import (
    BudgetError,
    BudgetExceededError,
    CheckpointError,
    DefinitionError,
    FatalToolError,
    NestingError,
    ReplayError,
)
from thena.values.questions import Question
from thena.values.results import Status

Value = TypeVar("Value")


class Halt(BaseException):
    """Unwinds a run past every `except Exception`. The work beside it may finish first."""


class Pause(Halt):
    """These calls wait, each by the path of its decision."""

    def __init__(self, calls: dict[str, Question]) -> None:
        self.calls = calls


class OverBudget(Halt):
    """The budget of `run` has reached `limit`."""

    def __init__(self, run: object, limit: str) -> None:
        self.run = run
        self.limit = limit


class FellShort(Halt):
    """A step gave no whole answer, so no later one may use it."""

    def __init__(self, status: Status) -> None:
        self.status = status


def status_after(error: BaseException) -> Status:
    """What a report or a store calls a run that ended in `error`."""
    if isinstance(error, OverBudget | BudgetExceededError):
        return "over_budget"
    if isinstance(error, Pause):
        return "paused"
    return "cancelled" if isinstance(error, asyncio.CancelledError) else "failed"


_FATAL = (FatalToolError, DefinitionError, NestingError, BudgetError, CheckpointError, ReplayError)


def raise_if_fatal(error: BaseException, *, from_runner: bool = True) -> None:
    """Raise what must end the run, rather than become an observation or reach `on_error`.

    Unless it may be `from_runner`, an error of thena's is a tool's own, such as a blank query.
    """
    fatal = (Halt, *_FATAL) if from_runner else (Halt, FatalToolError)
    if isinstance(error, BaseExceptionGroup):  # From a TaskGroup of the user's.
        for member in error.exceptions:
            raise_if_fatal(member, from_runner=from_runner)
    # Inside a run, an exceeded budget can only be a nested run's own.
    elif isinstance(error, fatal) and not isinstance(error, BudgetExceededError):
        raise error


def is_being_cancelled() -> bool:
    task = asyncio.current_task()
    return task is None or task.cancelling() > 0


async def resolve(value: Any) -> Any:
    """The value of a callback, whether that was sync or async."""
    return await value if isawaitable(value) else value


async def together(
    job: Callable[[Value], Awaitable[object]],
    inputs: Sequence[Value],
    *,
    then: Callable[[], object] = lambda: None,
    limit: int | None = None,
    abandons: Iterable[Any] = (),
) -> None:
    """Await `job` for each input, at most `limit` at once, and take the work in with `then`.

    A failure cancels the rest and is raised as itself. A halt lets them finish first. Either way
    `then` salvages the work so far. A job may swallow its cancellation, so
    the places in `abandons` are marked as well.
    """
    try:
        if len(inputs) == 1:  # A task costs half as much as the rest of a turn.
            await job(inputs[0])
        else:
            await _in_tasks(job, inputs, limit or len(inputs), abandons)
    except (Exception, Halt, asyncio.CancelledError):
        with suppress(DefinitionError):  # Work that can't be taken in must not hide the cause.
            then()
        raise
    then()


async def _in_tasks(
    job: Callable[[Any], Awaitable[object]],
    inputs: Sequence[Any],
    limit: int,
    abandons: Iterable[Any],
) -> None:
    workers = min(len(inputs), limit)
    queue = iter(range(workers, len(inputs)))
    failures: list[BaseException] = []
    ends: dict[int, Halt] = {}
    paused: dict[int, dict[str, Question]] = {}

    def fail(error: BaseException) -> None:
        failures.insert(0 if isinstance(error, FatalToolError) else len(failures), error)
        if len(failures) == 1:
            for place in abandons:
                place.abandoned = True
            for task in tasks:
                task.cancel()

    async def work(first: int) -> None:
        for index in chain([first], queue):
            try:
                await job(inputs[index])
            except Pause as pause:
                paused[index] = pause.calls
            except Halt as halt:
                ends[index] = halt
            except BaseException as error:
                fail(error)
            if failures or ends:
                return

    tasks = [asyncio.create_task(work(first)) for first in range(workers)]
    await outlast(tasks, on_cancel=fail)
    if failures:
        raise failures[0]
    if ends:  # An overrun comes first, since it may be an outer run's.
        raise ends[min(ends, key=lambda index: (type(ends[index]) is FellShort, index))]
    if paused:
        raise Pause({path: call for n in sorted(paused) for path, call in paused[n].items()})


async def outlast(
    tasks: Iterable[asyncio.Future[Any]],
    *,
    on_cancel: Callable[[asyncio.CancelledError], object] | None = None,
) -> None:
    """Wait until the tasks have ended. A cancellation is raised only then."""
    cancellation = None
    while unfinished := [task for task in tasks if not task.done()]:
        try:
            await asyncio.wait(unfinished)
        except asyncio.CancelledError as error:
            cancellation = error
            if on_cancel:
                on_cancel(error)
    if cancellation:
        raise cancellation


async def uninterrupted(work: Coroutine[Any, Any, Value]) -> Value:
    """Await `work` to its end, even if the caller is cancelled meanwhile."""
    task = asyncio.create_task(work)
    try:
        await outlast([task])
    except asyncio.CancelledError:
        if not task.cancelled():
            task.exception()  # The cancellation wins, and asyncio must not log the loser.
        raise
    return task.result()


async def regardless(work: Coroutine[Any, Any, Value]) -> Value:
    """Await `work`, which records how a run has ended. A cancellation is too late to count."""
    task = asyncio.create_task(work)
    with suppress(asyncio.CancelledError):
        await outlast([task])
    return task.result()
