"""One run from its first step to its result, whether it is the app's or nested in another."""

import asyncio
from contextlib import nullcontext
from typing import Any

from thena.errors import BudgetExceededError, DefinitionError, NestingError
from thena.graph.context import Held, Iteration
from thena.graph.conversation import Scope
from thena.graph.steps import Workflow, as_workflow
from thena.runner.cleanups import Cleanups
from thena.runner.controls import Controls
from thena.runner.halts import (
    FellShort,
    Halt,
    OverBudget,
    Pause,
    is_being_cancelled,
    raise_if_fatal,
    resolve,
    status_after,
)
from thena.runner.invocation import AS_TOOL
from thena.runner.place import NO_ITEM, Effect, Execution, Place, Shared
from thena.runner.steps import make_state, place_of, run_step
from thena.usage import Usage
from thena.values.budget import Budget
from thena.values.messages import user_message
from thena.values.results import RunResult, Status

MAX_DEPTH = 16


def begin(
    name: str, scope: Scope, budget: Budget | None, shared: Shared, caller: Place | None = None
) -> Place:
    """The root of a run, with a conversation, a state and a budget of its own."""
    if budget is not None and not isinstance(budget, Budget):
        raise DefinitionError("Pass budget=Budget(...).")
    outers = (*caller.run.outers, caller.run) if caller else ()
    run = Execution(shared, budget, Cleanups(shared.warn), outers)
    return Place(
        run, caller, name, "workflow", name, scope, {}, Held(None), NO_ITEM, Iteration(0, "")
    )


async def run_nested(effect: Effect) -> RunResult[Any]:
    """What `ctx.run` and `as_tool` do."""
    caller, outer, (step, prompt, budget) = effect.at, effect.at.run, effect.input
    number = outer.count(effect.path)
    if len(outer.outers) == MAX_DEPTH:
        raise NestingError(
            f"Runs are nested more than {MAX_DEPTH} deep, at {caller.name!r}. "
            "A step probably runs itself: give that recursion an end."
        )
    workflow, task = as_workflow("ctx.run", step), user_message(prompt)
    at = begin(workflow.name, Scope([task], task=task), budget, outer.shared, caller)
    at.path = f"{effect.path}.{number}:{workflow.name}"
    at.run.can_pause = outer.can_pause and effect.name == AS_TOOL
    ended: asyncio.Future[None] = asyncio.Future()
    outer.cleanups.nested[ended] = asyncio.current_task()
    try:
        return await at.do("run", run_to_end, workflow)
    except OverBudget as overrun:
        outer.overruns[caller.path] = overrun
        raise
    finally:
        del outer.cleanups.nested[ended]
        ended.set_result(None)


async def run_to_end(workflow: Workflow[Any], at: Place) -> RunResult[Any]:
    run, scope = at.run, at.scope
    try:
        make_state(workflow, at)
        halt = await _run_until_halted(workflow, at)
        status = await _status(halt, at)
        at.record.update(status=status, output=scope.output)
    except BaseException as error:
        at.record["status"] = status_after(error)
        raise
    finally:
        if not run.outers:
            run.shared.controls.has_ended = True
            scope.history += at.inbox  # It came too late for an answer, but is not lost.
        await run.cleanups.run()
        spent = at.record["usage"] = at.usage
    return result_of(at, status, spent, halt)


def result_of(at: Place, status: Status, spent: Usage, halt: Halt | None = None) -> RunResult[Any]:
    scope, waiting = at.scope, halt.calls.values() if isinstance(halt, Pause) else ()
    return RunResult(
        output=scope.output,
        status=status,
        state=at.state.value,
        history=scope.history,
        usage=spent,
        run_id=at.run_id,
        pending=[question.call for question in waiting],
        _last_status=scope.status,
        _mask=at.run.shared.mask,
    )


async def _run_until_halted(workflow: Workflow[Any], at: Place) -> Halt | None:
    """Run the steps. A halt is returned if it is this run's, and raised if an outer run's."""
    run = at.run
    seconds = run.budget.max_seconds if run.budget else None
    controls = Controls(can_stop=False) if run.outers else run.shared.controls
    deadline = asyncio.timeout(seconds) if controls.can_stop or seconds is not None else None
    halt: Halt | None = None
    try:
        try:
            async with deadline or nullcontext():
                controls.deadline = deadline
                await run_step(workflow.step, place_of(workflow.step, at, 0))
        except BaseExceptionGroup as group:
            raise_if_fatal(group)
            raise
        finally:
            controls.deadline = None
    except TimeoutError:
        if not (deadline and deadline.expired()):
            raise
    except asyncio.CancelledError:
        if not controls.is_stopped or is_being_cancelled():
            raise
    except FellShort as short:
        halt = short
    except OverBudget as overrun:
        if overrun.run is not run:
            raise
        if not controls.is_stopped:
            return overrun
    except Pause as pause:
        if at.parent:
            raise
        if not controls.is_stopped:
            run.shared.pending = pause.calls
            return pause
    if controls.is_stopped:
        run.standing.stopped = True
        return None
    if deadline and deadline.expired():
        return OverBudget(run, "max_seconds")
    if at.cancelled:  # Its last step swallowed the cancellation.
        raise asyncio.CancelledError
    return run.overrun or halt


async def _status(halt: Halt | None, at: Place) -> Status:
    if isinstance(halt, Pause):
        return "paused"
    if isinstance(halt, OverBudget) and (budget := at.run.budget):
        at.record["limit"] = halt.limit
        if budget.on_exceeded:
            await resolve(budget.on_exceeded(halt.limit, at.usage))
        if budget.mode == "raise":
            raise BudgetExceededError(halt.limit, at.usage)
        return "over_budget"
    if at.run.standing.stopped:
        return "stopped"
    return halt.status if isinstance(halt, FellShort) else at.scope.status
