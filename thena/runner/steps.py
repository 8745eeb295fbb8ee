"""The runner: one `match` over the kinds of step, and a function for each.

Every step continues from its frame, so the same code starts a run and resumes one.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from math import inf
from typing import Any

from thena.durable.item_identity import places_in, rejoined
from thena.errors import DefinitionError
from thena.graph.agents import Agent
from thena.graph.context import until_answered
from thena.graph.conversation import Scope
from thena.graph.steps import Branch, Each, Loop, Parallel, Seq, Step, Workflow, children
from thena.runner.frames import BranchFrame, EachFrame, ItemFrame, LoopFrame, StateFrame
from thena.runner.halts import Halt, OverBudget, together
from thena.runner.place import Node
from thena.runner.turn import take_turn
from thena.text import readable
from thena.values.media import Image
from thena.values.messages import Message, user_message
from thena.values.results import LoopOutcome, StoppedBy


async def run_step(step: Step[Any], node: Node) -> None:
    """Run one step at its node. What it makes is left in the node's scope."""
    if node.skip():
        return
    with node:
        match step:
            case Agent():
                await take_turn(step, node)
            case Loop():
                await _run_loop(step, node)
            case Seq():
                for index, inner in enumerate(step.steps):
                    await run_step(inner, node.step(index, inner))
            case Parallel():
                await _run_parallel(step, node)
            case Branch():
                await _run_branch(step, node)
            case Each():
                await _run_each(step, node)
            case Workflow():
                if step.state:
                    hold_state(step, node)
                await run_step(step.step, node.step(0, step.step))
            case _:
                await _run_function(step, node)
    if journal := node.shared.journal:
        journal.save_soon()


def hold_state(workflow: Workflow[Any], node: Node, seed: Any = None) -> None:
    """Give the node its state: the saved one, else `seed`, else a new one."""
    frame = node.keep(StateFrame())
    if frame.state is None:
        try:
            frame.state = workflow.state() if seed is None and workflow.state else seed
        except TypeError as error:
            raise DefinitionError(
                f"workflow {workflow.name!r}: its state can't be made ({error}). "
                "Give every field a default, or pass run(state=...)."
            ) from error
    node.state = frame.state


async def _run_function(function: Any, node: Node) -> None:
    value = await node.call("step", function)
    if overrun := node.run.meter.overrun if node.nested else None:
        raise overrun  # The function may have swallowed it, and so worked with a part missing.
    if value is not None:
        node.scope.output = node.record["output"] = value
        node.scope.status = "done"
    if journal := node.shared.journal:
        journal.note_effect(flush=True)


async def _run_branch(branch: Branch[Any], node: Node) -> None:
    frame = node.keep(BranchFrame())
    keys = list(branch.routes)
    if frame.route is None:
        key = await node.call("select", branch.select)
        if key not in keys and branch.default is None:
            raise DefinitionError(
                f"branch at {node.path}: select returned {key!r:.60}, but the routes are {keys}. "
                "Add that route, or a default=."
            )
        frame.route = keys.index(key) if key in keys else len(keys)
    node.record["route"] = str([*keys, "default"][frame.route])
    step = children(branch)[frame.route]
    await run_step(step, node.step(frame.route, step))


async def _run_loop(loop: Loop[Any], node: Node) -> None:
    frame = node.keep(LoopFrame())
    try:
        while True:
            node.iteration, prefix = frame.iteration, f"{frame.iteration}."
            node.iteration_path = f"{node.path}/{prefix}"
            for index, step in enumerate(loop.steps):
                await run_step(step, node.step(f"{prefix}{index}", step))
            frame.stopped_by = frame.stopped_by or await _reason_to_stop(loop, node, frame)
            if frame.stopped_by:
                break
            frame.iteration += 1
            if frame.iteration % 32 == 0:  # A body that never waits must still be cancellable.
                await asyncio.sleep(0)
    except OverBudget:
        node.run.salvage.append(partial(setattr, node.scope, "loop", _outcome(node, "budget")))
        raise
    node.scope.loop = _outcome(node, frame.stopped_by)
    if frame.stopped_by in ("max_fails", "max_iterations"):
        node.scope.status = "exhausted"
        if loop.on_exhausted:
            await node.call("on_exhausted", loop.on_exhausted, after=(frame.iteration,))


async def _reason_to_stop(loop: Loop[Any], node: Node, frame: LoopFrame) -> StoppedBy | None:
    if frame.counted < frame.iteration:
        fails = frame.fails + 1 if node.scope.failed_under(node.iteration_path) else 0
        if fails and loop.on_fail:
            await node.call(f"on_fail{frame.iteration}", loop.on_fail, after=(fails,))
        frame.fails, frame.counted = fails, frame.iteration
    if node.run.frame.stopped:
        return "stop"
    if loop.until is until_answered:  # It has no effects to save, unlike a user's callback.
        met = node.scope.answered_under(node.iteration_path)
    else:
        met = await node.call(f"until{frame.iteration}", loop.until)
    if met or node.run.frame.stopped:
        return "until" if met else "stop"
    if frame.fails >= (loop.max_fails or inf):
        return "max_fails"
    return "max_iterations" if frame.iteration >= (loop.max_iterations or inf) else None


def _outcome(node: Node, stopped_by: StoppedBy) -> LoopOutcome:
    node.record.update(iterations=node.iteration, stopped_by=stopped_by)
    return LoopOutcome(iterations=node.iteration, stopped_by=stopped_by)


async def _run_parallel(parallel: Parallel[Any], node: Node) -> None:
    start = node.scope.fork()
    branches = [node.step(index, step) for index, step in enumerate(parallel.steps)]
    scopes = [start.fork() for _ in branches]
    scopes[-1].status = node.scope.status  # If it makes no output, it passes the earlier one on.
    for branch, scope in zip(branches, scopes, strict=True):
        branch.converse(scope)

    async def run_branch(index: int) -> None:
        await run_step(parallel.steps[index], branches[index])

    def merge() -> None:
        for branch in branches:
            node.scope.merge(branch.scope, start, branch.path)
        node.scope.gather(scopes, node.path)
        node.scope.output, node.scope.loop = scopes[-1].output, scopes[-1].loop

    try:
        await together(run_branch, len(branches), abandons=branches)
    except (Halt, asyncio.CancelledError):
        node.run.salvage.append(merge)
        raise
    merge()


async def _run_each(each: Each[Any], node: Node) -> None:
    frame = node.keep(EachFrame())
    if frame.items is None:
        frame.items = _listed(await node.call("items", each.items), node)
        frame.places = places_in(node.state, frame.items) if node.shared.journal else None
        node.scope.output = None  # It is about to be replaced, and so need not be saved again.
    items = frame.items
    scopes = [Scope()] * len(items)
    node.record["items"] = len(items)

    async def run_item(index: int) -> None:
        child, task = node.step(index, each.step), _as_prompt(items[index])
        held = child.keep(ItemFrame(items[index]))
        if frame.places and index in frame.places:
            held.item = rejoined(held.item, node.state, frame.places[index])
        child.item = held.item
        scope = child.converse(
            Scope([task], node.scope.memory.copy(), node.scope.filed.copy(), task)
        )
        await run_step(each.step, child)
        scopes[index] = Scope(output=scope.output, status=scope.status, last_turns=scope.last_turns)

    def collect() -> None:
        node.scope.gather(scopes, node.path)
        node.scope.output = node.scope.outputs.copy()

    try:
        left = await _restore_finished(each, node, len(items), run_item)
        limit = each.concurrency
        await together(lambda at: run_item(left[at]), len(left), limit=limit, abandons=[node])
    except (Halt, asyncio.CancelledError):
        node.run.salvage.append(collect)
        raise
    collect()


async def _restore_finished(
    each: Each[Any], node: Node, count: int, run_item: Callable[[int], Awaitable[None]]
) -> Sequence[int]:
    """Take the outputs of the items that finished before a resume, and return the other items."""
    journal, left = node.shared.journal, []
    if journal is None or not journal.finished:
        return range(count)
    for index in range(count):
        if node.step(index, each.step).path in journal.finished:
            await run_item(index)
        else:
            left.append(index)
        if index % 32 == 31:  # There may be thousands, and none of them waits.
            await asyncio.sleep(0)
    return left


def _listed(items: object, node: Node) -> tuple[Any, ...]:
    if isinstance(items, str | bytes) or not isinstance(items, Iterable):
        kind = type(items).__name__
        raise DefinitionError(f"each at {node.path}: items must return a list, not {kind}.")
    return tuple(items)


def _as_prompt(item: Any) -> Message:
    parts = item if isinstance(item, list | tuple) else [item]
    return user_message(parts if any(isinstance(p, Image) for p in parts) else readable(item))
