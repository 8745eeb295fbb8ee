"""The runner: one `match` over the kinds of step.

The same code starts a run and resumes one: on a resume, each finished effect returns at once.
"""

import asyncio
from collections.abc import Awaitable, Iterable
from typing import Any

from thena.errors import DefinitionError, OutputError
from thena.graph.agents import Agent
from thena.graph.context import Held, Iteration
from thena.graph.conversation import Scope
from thena.graph.steps import (
    Ask,
    Branch,
    Each,
    Loop,
    Parallel,
    Seq,
    Step,
    Workflow,
    children,
    identify,
)
from thena.runner.halts import FellShort, OverBudget, raise_if_fatal, together
from thena.runner.place import Place
from thena.runner.questions import ask
from thena.runner.turn import end_if_short, take_turn
from thena.runner.verdict import Verdict, verdict
from thena.text import readable
from thena.values.attachments import as_message
from thena.values.messages import Message
from thena.values.results import LoopOutcome, StoppedBy


def place_of(step: Step[Any], outer: Place, position: object) -> Place:
    kind, name = identify(step)
    at = outer.child(f"{position}:{name}", kind, name)
    if isinstance(step, Workflow) and step.state:
        at.state = Held(None)
    return at


async def run_step(step: Step[Any], at: Place) -> None:
    """Run a step, unless the run was stopped before it began. What it makes is in the scope."""
    if at.cancelled:  # The cancellation is on its way, or a tool or a hook swallowed it.
        raise asyncio.CancelledError
    shared = at.run.shared
    if at.run.standing.stopped and at.path not in shared.begun and at.path not in shared.finished:
        return
    try:
        await at.do("step", _run, step)
    except (asyncio.CancelledError, OverBudget):
        at.abandoned = True  # So that a thread which it has left behind can give up.
        raise


def _run(step: Step[Any], at: Place) -> Awaitable[None]:
    match step:
        case Agent():
            return take_turn(step, at)
        case Loop():
            return _run_loop(step, at)
        case Seq():
            return _run_seq(step, at)
        case Parallel():
            return _run_parallel(step, at)
        case Branch():
            return _run_branch(step, at)
        case Each():
            return _run_each(step, at)
        case Ask():
            return ask(step, at)
        case Workflow():
            make_state(step, at)
            return run_step(step.step, place_of(step.step, at, 0))
        case _:
            return _run_function(step, at)


def make_state(workflow: Workflow[Any], at: Place) -> None:
    """Give a workflow its state, unless it has a saved or a given one."""
    if workflow.state and at.state.value is None:
        try:
            at.state.value = workflow.state()
        except TypeError as error:
            raise DefinitionError(
                f"workflow {workflow.name!r}: its state can't be made ({error}). "
                "Give every field a default, or pass run(state=...)."
            ) from error


async def _run_function(function: Any, at: Place) -> None:
    value = await at.hook("step", function)
    if overrun := at.run.overruns.get(at.path):
        raise overrun  # The function swallowed it, and so worked with a part missing.
    if value is not None:
        at.scope.conclude(value, "done")
        at.record["output"] = value


async def _run_seq(seq: Seq[Any], at: Place) -> None:
    for index, step in enumerate(seq.steps):
        await run_step(step, place_of(step, at, index))


async def _run_branch(branch: Branch[Any], at: Place) -> None:
    route = await at.recall("route", _route, branch)
    at.record["route"] = str([*branch.routes, "default"][route])
    step = children(branch)[route]
    await run_step(step, place_of(step, at, route))


async def _route(branch: Branch[Any], at: Place) -> int:
    key, keys = await at.hook("select", branch.select), list(branch.routes)
    if key not in keys and branch.default is None:
        raise DefinitionError(
            f"branch at {at.path}: select returned {key!r:.60}, but the routes are {keys}. "
            "Add that route, or a default=."
        )
    return keys.index(key) if key in keys else len(keys)


async def _run_loop(loop: Loop[Any], at: Place) -> None:
    n = 0
    last: Verdict = (None, 0)
    try:
        while (stopped_by := last[0]) is None:
            n += 1
            at.iteration = Iteration(n, f"{at.path}/{n}.")
            for index, step in enumerate(loop.steps):
                await run_step(step, place_of(step, at, f"{n}.{index}"))
            last = await at.recall(f"verdict{n}", verdict, loop, last)
            if n % 32 == 0:  # A body that never waits must still be cancellable.
                await asyncio.sleep(0)
    except OverBudget:
        _end_loop(at, "budget")
        raise
    _end_loop(at, stopped_by)
    if stopped_by in ("max_fails", "max_iterations"):
        at.scope.status = "exhausted"
        at.scope.fell_short = not loop.on_exhausted
        if loop.on_exhausted:
            await at.hook("on_exhausted", loop.on_exhausted, after=(n,))
    end_if_short(at)


def _end_loop(at: Place, stopped_by: StoppedBy) -> None:
    at.scope.loop = LoopOutcome(iterations=at.iteration.number, stopped_by=stopped_by)
    at.record.update(iterations=at.iteration.number, stopped_by=stopped_by)


async def _run_parallel(parallel: Parallel[Any], at: Place) -> None:
    start = at.scope.fork()
    branches = [place_of(step, at, index) for index, step in enumerate(parallel.steps)]
    for index, branch in enumerate(branches):
        # In a loop, a branch goes on from the history that it encoded the last time.
        branch.scope, branch.memo = start.fork(), at.memo.setdefault(("branch", index), {})
    last = branches[-1].scope  # If it makes no output, it passes the earlier one on.
    last.status, last.fell_short = at.scope.status, at.scope.fell_short

    def merge() -> None:
        for branch in branches:
            at.scope.merge(branch.scope, start, branch.path)
        at.scope.gather([branch.scope for branch in branches], at.path)
        at.scope.output, at.scope.loop = last.output, last.loop

    pairs = list(zip(parallel.steps, branches, strict=True))
    await together(lambda pair: run_step(*pair), pairs, then=merge, abandons=branches)


async def _run_each(each: Each[Any], at: Place) -> None:
    items = await at.do("items", _items, each, "items")
    at.record["items"] = len(items)
    ends = [Scope()] * len(items)

    async def run_item(index: int) -> None:
        child, task = place_of(each.step, at, index), _as_prompt(items[index])
        child.scope = Scope([task], at.scope.memory.copy(), at.scope.filed.copy(), task)
        child.item, child.memo = Held(items[index]), {}
        try:
            if is_plain := each.on_error is None or child.path in at.run.shared.finished:
                await run_step(each.step, child)
            if not is_plain or (each.on_error and child.scope.fell_short):
                for output in await at.recall(f"item{index}", _run_or_recover, each, child):
                    child.scope.conclude(output, "done")
        except FellShort:
            ends[index] = child.scope.ending()
            raise
        ends[index] = child.scope.ending()

    def collect() -> None:
        at.scope.gather(ends, at.path)
        at.scope.output = at.scope.outputs.copy()

    order = list(range(len(items)))
    if finished := at.run.shared.finished:  # Their outputs are work so far, should the run halt.
        order.sort(key=lambda index: place_of(each.step, at, index).path not in finished)
    await together(run_item, order, then=collect, limit=each.concurrency, abandons=[at])


async def _run_or_recover(each: Each[Any], item: Place, at: Place) -> list[Any]:
    """Nothing if the item's step ends well, and else the output that `on_error` gives it."""
    try:
        await run_step(each.step, item)
        if item.scope.fell_short:  # In a loop's body, that raises nothing by itself.
            raise FellShort(item.scope.status)
    except FellShort as short:
        text = readable(item.scope.output)
        failure: Exception = OutputError(f"The item ended as {short.status}.", text=text)
    except Exception as error:
        raise_if_fatal(error)
        failure = error
    else:
        return []
    return [await item.hook("on_error", each.on_error, failure)]


async def _items(each: Each[Any], at: Place) -> tuple[Any, ...]:
    items = await at.hook("items", each.items)
    if isinstance(items, str | bytes) or not isinstance(items, Iterable):
        kind = type(items).__name__
        raise DefinitionError(f"each at {at.path}: items must return a list, not {kind}.")
    listed = tuple(items)
    at.scope.output = None  # It is about to be replaced, and so need not be saved again.
    return listed


def _as_prompt(item: Any) -> Message:
    return as_message(item, readable)
