"""One run from its first step to its result, whether it is the app's or nested in another."""

import asyncio
from typing import Any

from thena.errors import BudgetExceededError, DefinitionError, NestingError
from thena.graph.conversation import Scope
from thena.graph.outline import outline_digest
from thena.graph.steps import Step, Workflow, as_workflow
from thena.layers.budget import Meter
from thena.recording.display.log import warn
from thena.runner.frames import RunFrame, Spent
from thena.runner.halts import (
    Halt,
    OverBudget,
    Pause,
    outlast,
    raise_if_fatal,
    resolve,
    uninterrupted,
)
from thena.runner.invocation import AS_TOOL
from thena.runner.place import Execution, Node, Shared
from thena.runner.steps import hold_state, run_step
from thena.values.budget import Budget
from thena.values.messages import Prompt, user_message
from thena.values.results import RunResult, Status

MAX_DEPTH = 16


def begin(
    workflow: Workflow[Any],
    shared: Shared,
    caller: Node | None,
    path: str,
    budget: Budget | None,
    state: Any = None,
) -> Node:
    """The root of a run: a node with a meter, a scope and a state of its own."""
    if budget is not None and not isinstance(budget, Budget):
        raise DefinitionError("Pass budget=Budget(...).")
    spent, frame, scope = Spent(), RunFrame(), Scope()
    run = Execution(frame, Meter(spent, budget, caller.run.meter if caller else None))
    if shared.journal:
        outer = caller.run.packer if caller else None
        run.packer = outer.extended(workflow) if outer else shared.journal.packer
    node = Node(shared, run, scope, {}, None, None, 0, "", caller, path, "workflow", workflow.name)
    for kept in (spent, frame, scope):
        node.keep(kept)
    hold_state(workflow, node, state)
    return node


async def run_nested(
    caller: Node, position: str, step: Step[Any], prompt: Prompt, budget: Budget | None
) -> RunResult[Any]:
    """What `ctx.run` and `as_tool` do."""
    if caller.run.depth == MAX_DEPTH:
        raise NestingError(
            f"Runs are nested more than {MAX_DEPTH} deep, at {caller.name!r}. "
            "A step probably runs itself: give that recursion an end."
        )
    workflow, task = as_workflow("ctx.run", step), user_message(prompt)
    is_tool, shape = position.startswith(AS_TOOL), None
    if journal := caller.shared.journal:
        shape = None if is_tool else outline_digest(workflow)  # A tool's is part of the app's.
        position = journal.position_of_run(caller.path, position, workflow.name, shape, task)
    path = f"{caller.path}/{position}:{workflow.name}"
    node = begin(workflow, caller.shared, caller, path, budget)
    if node.scope.task is None:
        node.scope.task, node.scope.history, node.run.frame.shape = task, [task], shape
    node.run.depth = caller.run.depth + 1
    node.run.can_pause = caller.run.can_pause and is_tool
    ended: asyncio.Future[None] = asyncio.Future()
    caller.run.nested[ended] = asyncio.current_task()
    try:
        return await run_to_end(workflow, node, budget)
    finally:
        del caller.run.nested[ended]
        ended.set_result(None)


async def run_to_end(workflow: Workflow[Any], node: Node, budget: Budget | None) -> RunResult[Any]:
    run, scope = node.run, node.scope
    node.record["prompt"] = scope.task.content if scope.task else ""
    with node:
        try:
            halt = await _run_until_halted(workflow, node, budget)
            status = await _settle(node, halt, budget)
            node.record.update(status=status, output=scope.output)
        except BaseException as error:
            node.record["status"] = status_after(error)
            raise
        finally:
            if run.cleanups or run.nested:
                await uninterrupted(_clean_up(node))
            usage = node.record["usage"] = run.meter.usage
    return RunResult(
        output=scope.output,
        status=status,
        state=node.state,
        history=scope.history,
        usage=usage,
        run_id=node.run_id,
        pending=halt.calls if isinstance(halt, Pause) else [],
        _last_status=scope.status,
    )


def status_after(error: BaseException) -> str:
    """What a report or a store calls a run that ended in `error`."""
    if isinstance(error, OverBudget | BudgetExceededError):
        return "over_budget"
    if isinstance(error, Pause):
        return "paused"
    return "cancelled" if isinstance(error, asyncio.CancelledError) else "failed"


async def _run_until_halted(
    workflow: Workflow[Any], node: Node, budget: Budget | None
) -> Halt | None:
    """Run the steps. A halt is returned if it is this run's, and raised if an outer run's."""
    seconds = budget.max_seconds if budget else None
    deadline = None if seconds is None else asyncio.timeout(seconds)
    try:
        try:
            if deadline is None:
                await run_step(workflow.step, node.step(0, workflow.step))
            else:
                async with deadline:
                    await run_step(workflow.step, node.step(0, workflow.step))
        except BaseExceptionGroup as group:
            raise_if_fatal(group)
            raise
    except TimeoutError:
        if not (deadline and deadline.expired()):
            raise
    except OverBudget as overrun:
        if overrun.meter is node.run.meter:
            return overrun
        raise
    except Pause as pause:
        if node.parent is None:
            node.shared.ledger.pending = pause.calls
            return pause
        raise
    if deadline and deadline.expired():
        return OverBudget(node.run.meter, "max_seconds")
    if node.cancelled:  # Its last step swallowed the cancellation.
        raise asyncio.CancelledError
    return node.run.meter.overrun


async def _settle(node: Node, halt: Halt | None, budget: Budget | None) -> Status:
    """The run's status. After a halt, its scope also gets the work of the unfinished steps."""
    if halt is None:
        return "stopped" if node.run.frame.stopped else node.scope.status
    if journal := node.shared.journal:
        journal.leave(node.path, finished=False)  # A resume needs the scope as the halt left it.
    for salvage in node.run.salvage:
        salvage()
    if not isinstance(halt, OverBudget):
        node.status = "paused"
        return "paused"
    assert budget
    node.record["limit"] = halt.limit
    if budget.on_exceeded:
        await resolve(budget.on_exceeded(halt.limit, node.usage))
    if budget.mode == "raise":
        raise BudgetExceededError(halt.limit, node.usage)
    return "over_budget"


async def _clean_up(node: Node) -> None:
    for task in filter(None, node.run.nested.values()):  # Left running, as by asyncio.gather.
        task.cancel()
    await outlast(node.run.nested)
    while node.run.cleanups:
        try:
            await resolve(node.run.cleanups.pop()())
        except (Exception, Halt, asyncio.CancelledError) as error:
            warn("A deferred cleanup failed", error, redact=node.shared.redact)
