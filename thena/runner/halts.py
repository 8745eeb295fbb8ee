"""How work is awaited, run side by side, and brought to a halt."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterable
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
from thena.values.messages import ToolCall

Value = TypeVar("Value")


class Halt(BaseException):
    """Unwinds a run past every `except Exception`, and leaves its frames to resume from."""


class Pause(Halt):
    """These calls wait for a decision."""

    def __init__(self, calls: list[ToolCall]) -> None:
        self.calls = calls


class OverBudget(Halt):
    """The budget of the run that owns `meter` has reached `limit`."""

    def __init__(self, meter: object, limit: str) -> None:
        self.meter = meter
        self.limit = limit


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
    job: Callable[[int], Awaitable[object]],
    count: int,
    *,
    limit: int | None = None,
    abandons: Iterable[Any] = (),
) -> None:
    """Await `job(0)` to `job(count - 1)`, at most `limit` at once, and leave no task behind.

    A failure cancels the rest and is raised as itself. A halt lets them finish first.
    A job may swallow its cancellation, so the nodes in `abandons` are marked as well.
    """
    workers = min(count, limit or count)
    queue = iter(range(workers, count))
    failures: list[BaseException] = []
    overruns: list[OverBudget] = []
    paused: dict[int, list[ToolCall]] = {}

    def fail(error: BaseException) -> None:
        failures.insert(0 if isinstance(error, FatalToolError) else len(failures), error)
        if len(failures) == 1:
            for node in abandons:
                node.abandoned = True
            for task in tasks:
                task.cancel()

    async def work(first: int) -> None:
        for index in chain([first], queue):
            try:
                await job(index)
            except Pause as pause:
                paused[index] = pause.calls
            except OverBudget as overrun:
                overruns.append(overrun)
            except BaseException as error:
                fail(error)
            if failures or overruns:
                return

    tasks = [asyncio.create_task(work(first)) for first in range(workers)]
    await outlast(tasks, on_cancel=fail)
    if failures or overruns:
        raise (failures or overruns)[0]
    if paused:
        raise Pause([call for index in sorted(paused) for call in paused[index]])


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
