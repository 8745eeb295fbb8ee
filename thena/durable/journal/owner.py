"""How a durable run is started, resumed or forked, and how it is given up."""

import asyncio
import json
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any, TypeAlias

from msgspec import UNSET, Raw, convert

from thena.durable.decisions import fitted, stored
from thena.durable.deploys import refit
from thena.durable.format import Ending, Progress, encode_entry
from thena.durable.keeper import Keeper
from thena.durable.lease import Lease
from thena.durable.reading import read_progress, read_run, thread_of
from thena.durable.refusals import refused_by
from thena.durable.salvage import heritage, work_so_far
from thena.durable.store import Checkpoints, is_thread_record
from thena.durable.threads import Thread
from thena.durable.values.codec import Packer, as_json, encoded
from thena.errors import CheckpointError, RunClaimedError
from thena.graph.agents import Agent
from thena.graph.as_tool import Delegation, walk
from thena.graph.conversation import Scope
from thena.graph.outline import has_digest, outline_digest
from thena.graph.tools import Tool
from thena.runner.halts import regardless, status_after, uninterrupted
from thena.runner.invocation import AS_TOOL
from thena.runner.place import Effect, Handler
from thena.runner.steps import make_state
from thena.schema.shape import Mismatch
from thena.values.messages import Message
from thena.values.questions import Approve, Decisions

if TYPE_CHECKING:
    from thena.durable.forks.origin import Origin

Start: TypeAlias = "Decisions | Origin | None"  # For a resume, a fork or a new run.


def may_read_data(tool: Tool[..., Any]) -> bool:
    """The steps behind an `as_tool` speak for themselves."""
    return bool(tool.context_parameter) and not isinstance(tool.fn, Delegation)


class Owner:
    """One process's part of a durable run.

    Attributes:
        progress: What was saved before it.
        thread_task: The run's prompt, if it is on a thread that has pictures or files.
    """

    def __init__(
        self, store: Checkpoints, packer: Packer, shape: str, lease: Lease, thread: Thread | None
    ) -> None:
        self._store, self._packer, self._shape, self.lease = store, packer, shape, lease
        self._thread = thread
        self.thread_task: Message | None = None
        self._begin_from(Progress())

    def _begin_from(self, progress: Progress) -> None:
        self.progress, self.keeper = progress, Keeper(self.lease, self._packer, progress)
        self.lease.complete, self.lease.is_padded = self.keeper.complete, bool(self._thread)
        self._runs: dict[tuple[str, bytes], list[str]] = {}  # Saved paths, by caller and prompt.
        with_tasks = (path for path, saved in progress.values.items() if saved.get("task"))
        for path in sorted(with_tasks, key=lambda path: (len(path), path)):
            task = encoded(progress.values[path]["task"])
            self._runs.setdefault((path.rpartition("/")[0], task), []).append(path)

    async def hold(self, start: Start, proceed: Handler, effect: Effect) -> Any:
        """Run the app's run, between its claim and its ending."""
        at, lease = effect.at, self.lease
        try:
            with ExitStack() as stack:
                try:
                    await uninterrupted(self._open(start, effect, stack))
                    has_past = start is not None
                    if not (start is None or isinstance(start, Mapping)):
                        has_past = await start.copy_report(lease.run_id, self.progress)
                    await lease.take_record(resumed=has_past)
                except asyncio.CancelledError:
                    at.scope.history += at.inbox  # As at any other end, which also saves it.
                    raise
                result = await proceed(effect)
                if start is not None and at.run.shared.controls.is_stopped:
                    await self._catch_up(at.scope)
                if Ending(result.status).is_final:  # No resume will store the work so far again.
                    self.keeper.commit(at)
        except BaseException as error:
            ending = Ending(status_after(error), None, type(error).__name__, refused_by(error))
            with suppress(CheckpointError):  # The run's own failure matters more.
                await self._end(ending)
            raise
        if at.run.shared.pending:
            lease.changes.pending = Raw(encoded(stored(at.run.shared.pending)))
        await self._end(Ending(result.status, as_json(result.output)))
        return result

    async def _open(self, start: Start, effect: Effect, stack: ExitStack) -> None:
        """Become the run's one owner. If it can't be started or resumed, nothing has changed."""
        at, lease = effect.at, self.lease
        try:
            if is_thread_record(lease.run_id):  # A user's store may list it among the runs.
                raise RunClaimedError(f"{lease.run_id!r} is no run, but the record of a thread.")
            if isinstance(start, Mapping):
                await self._claim(effect)
                self._decide(start, effect)
                stack.enter_context(self.keeper.keeping(at, effect.input))
            elif start:
                await self._fork(start, effect, stack)
            else:
                lease.changes.root, lease.changes.shape = at.path, self._shape
                lease.changes.call_ids += at.run.shared.call_ids
                if at.data is not None:
                    lease.changes.values[at.path] = {"has_data": True}
                if self._thread:
                    await self._join(self._thread, effect, stack)
                else:
                    stack.enter_context(self.keeper.keeping(at, effect.input))
                    await lease.create()
            if self._thread and any(one.images or one.files for one in at.scope.history):
                self.thread_task = at.scope.task
            at.run.shared.spent_before = at.usage
            at.run.shared.call_ids.update(self.progress.call_ids)
        except Exception:
            lease.fail("was not opened.")  # So that no ending is saved.
            raise

    async def _join(self, thread: Thread, effect: Effect, stack: ExitStack) -> None:
        """Start from the thread's conversation and state, and save only what is new."""
        at, lease, scope = effect.at, self.lease, effect.at.scope
        async with thread.vacated(lease.run_id) as saved:
            self._begin_from(heritage(saved, at.path))
            if effect.input.state:
                at.state.value = thread.state(effect.input.state, self._packer)
                make_state(effect.input, at)
            task, prompt, scope.task = scope.task, scope.history, None
            stack.enter_context(self.keeper.keeping(at, effect.input))
            scope.task, scope.history = task, scope.history + prompt
            self.keeper.commit(at)
            lease.changes.thread = as_json(thread.id)
            await thread.admit(lease)

    async def _fork(self, origin: "Origin", effect: Effect, stack: ExitStack) -> None:
        """Start from another run's past, which becomes this one's first entry."""
        lease = self.lease
        lease.changes.before = await origin.past(self._store)
        progress = await read_progress(origin.run_id, [encode_entry(0, lease.changes)])
        self._go_on_from(progress, effect, origin.run_id, "Fork")
        if (data := effect.at.run.shared.data) is not UNSET:
            lease.changes.values[progress.root] = {"has_data": data is not None}
        stack.enter_context(self.keeper.keeping(effect.at, effect.input))
        await lease.create()

    async def _claim(self, effect: Effect) -> None:
        lease = self.lease
        entries = await lease.claim()
        if thread := thread_of(lease.run_id, entries):
            self._thread = Thread(self._store, thread)
            progress = await self._thread.rejoin(lease, entries)
        else:
            progress = await read_progress(lease.run_id, entries)
        if progress.ending.is_final:
            await lease.release(progress.ending.status)  # Its owner may have died just short of it.
            raise lease.fail(
                f"has finished ({progress.ending.status}), so there is nothing to resume. "
                "To go on, start a new run with its history=."
            )
        self._go_on_from(progress, effect, lease.run_id, "Resume")

    def _go_on_from(self, progress: Progress, effect: Effect, run_id: str, verb: str) -> None:
        lease, shared = self.lease, effect.at.run.shared
        if progress.shape != self._shape and not has_digest(effect.input, progress.shape):
            try:
                refit(effect.input, progress)
            except Mismatch as problem:
                raise CheckpointError(
                    f"Run {run_id!r} was saved by a graph of another shape: {problem}. {verb} it "
                    "with the graph that started it, which may gain tools, and steps that the run "
                    "has not reached."
                ) from None
            lease.changes.shape = "mixed"  # From now on, no one graph has written all of it.
        self._begin_from(progress)
        shared.begun, shared.finished = progress.begun_paths, set(progress.results)
        if shared.data is UNSET and not progress.values[progress.root].get("has_data"):
            shared.data = None

    def _decide(self, decisions: Decisions, effect: Effect) -> None:
        """A decision is the result of the effect that paused for it."""
        pending, changes = self.progress.pending, self.lease.changes
        agents = [step for step in walk(effect.input) if isinstance(step, Agent)]
        hooked = tuple(f":{agent.name}" for agent in agents if agent.after_tool)
        curious = {one.name for a in agents for one in a._tools.values() if may_read_data(one)}
        for path, decision in fitted(self.lease.run_id, decisions, pending, effect.input).items():
            if (decision is True or type(decision) is Approve) and pending[path]["name"] in curious:
                effect.at.run.shared.given_data()  # It fails here, so that the run stays paused.
            written = changes.results[path] = self._packer.written(decision)
            self.progress.results[path] = json.loads(bytes(written))
            del pending[path]
            if (call := path.rpartition("/")[0]).rpartition("/")[0].endswith(hooked):
                changes.values[call] = {"has_after_tool": True}
        if decisions:
            changes.pending = Raw(encoded(pending))

    async def _catch_up(self, scope: Scope) -> None:
        """A resume may be stopped before it has come back to all of its finished work."""
        lease = self.lease
        await lease.save_now()
        entries = await self._store.read(lease.run_id)
        saved = work_so_far(await read_run(self._store, lease.run_id, entries))
        scope.history[:] = convert(saved.history, list[Message])
        scope.memory, scope.filed = saved.memory, saved.filed

    async def _end(self, ending: Ending) -> None:
        self.lease.changes.ending = ending  # At once, since a queued write takes the last work.
        self.lease.fall_due(flush=True)
        await regardless(self._leave(ending))

    async def _leave(self, ending: Ending) -> None:
        lease = self.lease
        try:
            await lease.save()
        finally:
            status = ("failed" if lease.failure else ending.status) if lease.has_written else None
            await (self._thread.see_off(lease, status) if self._thread else lease.release(status))

    def place_nested(self, effect: Effect) -> None:
        """Give a nested run the path that it had, or else one that no saved run has.

        A resumed caller may start its runs in another order, so each is known by its graph and
        its prompt.
        """
        at, end = effect.at, f":{effect.at.name}"
        position = at.path.removesuffix(end)
        start = position.rpartition(".")[0] + "."
        # The graph behind a tool is a part of the app's, which is known to be the same.
        shape = None if start.endswith(f"/{AS_TOOL}.") else outline_digest(effect.input)
        caller = at.path.rpartition("/")[0]
        saved = self._runs.get((caller, encoded(at.scope.task)), []) if self._runs else []
        for path in saved:
            its_shape = self.progress.values[path].get("shape")
            is_callers = path.removeprefix(start).removesuffix(end).rstrip("'").isdigit()
            if is_callers and (its_shape == shape or has_digest(effect.input, its_shape)):
                saved.remove(path)
                at.path = path
                return
        while at.path in self.progress.values:
            position += "'"
            at.path = position + end
        if shape:
            self.lease.changes.values.setdefault(at.path, {})["shape"] = shape
