"""The layers that make a run durable: each effect's result is saved under its path."""

import asyncio
import json
from contextlib import ExitStack, suppress
from contextvars import ContextVar
from typing import Any

from msgspec import Raw, Struct

from thena.durable.codec import Packer, as_json, encoded
from thena.durable.decisions import fitted, stored
from thena.durable.deploys import refit
from thena.durable.format import Ending, Progress
from thena.durable.item_identity import locations_in
from thena.durable.keeper import Keeper
from thena.durable.lease import Lease, Record
from thena.durable.reading import read_progress, thread_of
from thena.durable.salvage import heritage
from thena.durable.store import Checkpoints, is_thread_record
from thena.durable.threads import Thread
from thena.errors import CheckpointError, DefinitionError, RunClaimedError
from thena.graph.outline import has_digest, outline_digest
from thena.graph.steps import Workflow
from thena.runner.halts import status_after, uninterrupted
from thena.runner.invocation import AS_TOOL, is_repeatable
from thena.runner.place import Effect, Handler
from thena.runner.steps import make_state
from thena.schema.shape import Mismatch
from thena.values.questions import Decisions

_RECALLS_AT_ONCE = 32  # A resume may have thousands, and none of them waits.


class _Attempt(Struct):
    """What an effect that will be remembered has left in the entries so far."""

    drafts: list[int] | None = []  # None once a resume can no longer come this way.
    recalls: list[str] = []  # The paths of results that only this effect asks for.


_attempt: ContextVar[_Attempt] = ContextVar("thena attempt")


class Durability(Struct, frozen=True):
    """What every durable run of one app has in common."""

    store: Checkpoints
    packer: Packer
    shape: str

    def journal(
        self, run_id: str, decisions: Decisions | None, record: Record | None, thread: str | None
    ) -> "Journal":
        return Journal(self, Lease(self.store, run_id, record), decisions, thread)


def durability_of(workflow: Workflow[Any], store: Checkpoints) -> Durability:
    if not hasattr(store, "claim"):
        raise DefinitionError("checkpoints= takes a store, such as SqliteCheckpoints(path).")
    return Durability(store, Packer(workflow), outline_digest(workflow))


class Journal:
    """One owner's part of a durable run. It resumes the run if it is given `decisions`."""

    def __init__(
        self, durability: Durability, lease: Lease, decisions: Decisions | None, thread: str | None
    ) -> None:
        self._durability, self._lease, self._decisions = durability, lease, decisions
        self._thread = Thread(durability.store, thread) if thread else None
        self._begin_from(Progress())
        self._recalls = 0

    def _begin_from(self, progress: Progress) -> None:
        self._progress, self._keeper = (
            progress,
            Keeper(self._lease, self._durability.packer, progress),
        )
        self._lease.complete, self._lease.is_padded = self._keeper.complete, bool(self._thread)
        self._runs: dict[tuple[str, bytes], list[str]] = {}  # Saved paths, by caller and prompt.
        with_tasks = (path for path, saved in progress.values.items() if saved.get("task"))
        for path in sorted(with_tasks, key=lambda path: (len(path), path)):
            task = encoded(progress.values[path]["task"])
            self._runs.setdefault((path.rpartition("/")[0], task), []).append(path)

    # Effects

    async def remember(self, proceed: Handler, effect: Effect) -> Any:
        """The result from before a resume, or else a new one, saved with what it changed."""
        path, at, keeper = effect.path, effect.at, self._keeper
        if path in self._progress.results:
            self._recalls += 1
            if self._recalls % _RECALLS_AT_ONCE == 0:
                await asyncio.sleep(0)
            with keeper.restoring(path):
                return keeper.packer(at).unpack(self._progress.results[path])
        outer, attempt = _attempt.get(), _Attempt()
        token = _attempt.set(attempt)
        try:
            result = await proceed(effect)
        except BaseException:
            if outer.drafts is not None:  # They count after all if `on_error` answers.
                outer.drafts += attempt.drafts or ()
            raise
        finally:
            _attempt.reset(token)
        changes = self._lease.changes
        for unneeded in attempt.recalls:
            changes.results.pop(unneeded, None)
        with keeper.saving():
            changes.results[path] = keeper.packer(at).written(result)
        changes.kept += attempt.drafts or ()
        keeper.commit(at)
        if effect.name:
            outer.recalls.append(path)
        else:
            self._lease.save_soon()
        return result

    async def keep(self, proceed: Handler, effect: Effect) -> Any:
        """Mark a step as begun, and give it back the conversation, state or item of its own."""
        path = effect.at.path = self._progress.moved.get(effect.at.path, effect.at.path)
        if path not in self._progress.begun and path not in self._progress.results:
            self._lease.changes.begun[path] = True
            if (outer := effect.at.parent) and outer.kind == "branch":
                self._lease.changes.routes[outer.path] = as_json(outer.record["route"])
        with self._keeper.keeping(effect.at):
            result = await proceed(effect)
        self._lease.changes.begun.pop(path, None)
        return result

    async def remember_items(self, proceed: Handler, effect: Effect) -> Any:
        """Remember the items of an `each`, with where the state holds them."""

        async def located(effect: Effect) -> Any:
            items = await proceed(effect)
            return [items, locations_in(effect.at, items)]

        items, locations = await self.remember(located, effect)
        if effect.path in self._progress.results:
            self._keeper.locations[effect.at.path] = locations
        return items

    async def around_hook(self, proceed: Handler, effect: Effect) -> Any:
        """A user's code starts once all before it is saved, and its end is saved in turn."""
        await self._lease.save()
        result = await self._keeper.watch(proceed, effect, _attempt.get().drafts)
        self._lease.fall_due(flush=effect.name == "step")
        return result

    async def around_chat(self, proceed: Handler, effect: Effect) -> Any:
        await self._lease.save()
        said = await proceed(effect)
        self._lease.changes.call_ids += [call.id for call in said.message.tool_calls]
        self._lease.fall_due()
        return said

    async def write_ahead(self, proceed: Handler, effect: Effect) -> Any:
        """A tool starts only once the store knows that it may have."""
        at, lease, tool = effect.at, self._lease, effect.input.tool
        attempt = _attempt.get()
        if not is_repeatable(tool):  # Neither it nor its middleware will run again.
            self._keeper.look(at, attempt.drafts)
            self._keeper.commit(at)
            lease.changes.kept += attempt.drafts or ()
            attempt.drafts = None
        lease.changes.begun[at.path] = True
        lease.fall_due(flush=attempt.drafts is None)
        try:
            await lease.save()
        except asyncio.CancelledError:
            lease.changes.begun[at.path] = at.path in at.run.shared.begun
            raise
        try:
            return await self._keeper.watch(
                proceed, effect, attempt.drafts, threaded=not tool.is_async
            )
        finally:
            if attempt.drafts is None:
                self._keeper.commit(at)
            lease.fall_due()

    # Runs

    async def own(self, proceed: Handler, effect: Effect) -> Any:
        """Hold the app's run from its claim to its ending, and find a nested run's place in it."""
        at, lease = effect.at, self._lease
        if at.parent:
            self._keeper.look(at.parent, _attempt.get().drafts)
            self._place_nested(effect)
            with self._keeper.keeping(at, effect.input):
                return await proceed(effect)
        _attempt.set(_Attempt())
        try:
            with ExitStack() as stack:
                await uninterrupted(self._open(effect, stack))
                await lease.take_record(resumed=self._decisions is not None)
                result = await proceed(effect)
                if Ending(result.status).is_final:  # No resume will store the work so far again.
                    self._keeper.commit(at)
        except BaseException as error:
            with suppress(CheckpointError):  # The run's own failure matters more.
                await self._end(Ending(status_after(error), error=type(error).__name__))
            raise
        if at.run.shared.pending:
            lease.changes.pending = Raw(encoded(stored(at.run.shared.pending)))
        await self._end(Ending(result.status, as_json(result.output)))
        return result

    async def _open(self, effect: Effect, stack: ExitStack) -> None:
        """Become the run's one owner. If it can't be started or resumed, nothing has changed."""
        at, lease = effect.at, self._lease
        try:
            if is_thread_record(lease.run_id):  # A user's store may list it among the runs.
                raise RunClaimedError(f"{lease.run_id!r} is no run, but the record of a thread.")
            if self._decisions is not None:
                await self._claim(effect)
                self._decide(self._decisions, effect.input)
                stack.enter_context(self._keeper.keeping(at, effect.input))
            else:
                lease.changes.root, lease.changes.shape = at.path, self._durability.shape
                lease.changes.call_ids += at.run.shared.call_ids
                if self._thread:
                    await self._join(self._thread, effect, stack)
                else:
                    stack.enter_context(self._keeper.keeping(at, effect.input))
                    await lease.create()
            at.run.shared.spent_before = at.usage
            at.run.shared.call_ids.update(self._progress.call_ids)
        except Exception:
            lease.fail("was not opened.")  # So that no ending is saved.
            raise

    async def _join(self, thread: Thread, effect: Effect, stack: ExitStack) -> None:
        """Start from the thread's conversation and state, and save only what is new."""
        at, lease, scope = effect.at, self._lease, effect.at.scope
        async with thread.vacated(lease.run_id) as saved:
            self._begin_from(heritage(saved, at.path))
            if effect.input.state:
                at.state.value = thread.state(effect.input.state, self._durability.packer)
                make_state(effect.input, at)
            task, prompt, scope.task = scope.task, scope.history, None
            stack.enter_context(self._keeper.keeping(at, effect.input))
            scope.task, scope.history = task, scope.history + prompt
            self._keeper.commit(at)
            lease.changes.thread = as_json(thread.id)
            await thread.admit(lease)

    async def _claim(self, effect: Effect) -> None:
        lease, shared = self._lease, effect.at.run.shared
        entries = await lease.claim()
        if thread := thread_of(lease.run_id, entries):
            self._thread = Thread(self._durability.store, thread)
            progress = await self._thread.rejoin(lease, entries)
        else:
            progress = await read_progress(lease.run_id, entries)
        if progress.ending and progress.ending.is_final:
            await lease.release(progress.ending.status)  # Its owner may have died just short of it.
            raise lease.fail(
                f"has finished ({progress.ending.status}), so there is nothing to resume. "
                "To go on, start a new run with its history=."
            )
        if progress.shape != self._durability.shape and not has_digest(
            effect.input, progress.shape
        ):
            try:
                refit(effect.input, progress)
            except Mismatch as problem:
                raise lease.fail(
                    f"was saved by a graph of another shape: {problem}. Resume it with the graph "
                    "that started it, which may gain tools, and steps that the run has not reached."
                ) from None
            lease.changes.shape = "mixed"  # From now on, no one graph has written all of it.
        self._begin_from(progress)
        shared.begun = {path for path, is_begun in progress.begun.items() if is_begun}
        shared.finished = set(progress.results)

    def _decide(self, decisions: Decisions, graph: Workflow[Any]) -> None:
        """A decision is the result of the effect that paused for it."""
        pending, changes = self._progress.pending, self._lease.changes
        for path, decision in fitted(self._lease.run_id, decisions, pending, graph).items():
            written = changes.results[path] = self._durability.packer.written(decision)
            self._progress.results[path] = json.loads(bytes(written))
            del pending[path]
        if decisions:
            changes.pending = Raw(encoded(pending))

    async def _end(self, ending: Ending) -> None:
        self._lease.changes.ending = ending  # At once, since a queued write takes the last work.
        self._lease.fall_due(flush=True)
        await uninterrupted(self._leave(ending))

    async def _leave(self, ending: Ending) -> None:
        lease = self._lease
        try:
            await lease.save()
        finally:
            status = ("failed" if lease.failure else ending.status) if lease.has_written else None
            await (self._thread.see_off(lease, status) if self._thread else lease.release(status))

    def _place_nested(self, effect: Effect) -> None:
        """Give a nested run the path that it had, or else one that no saved run has.

        A resumed caller may start its runs in another order, so each is known by its graph and
        its prompt.
        """
        at, end = effect.at, f":{effect.at.name}"
        position = at.path.removesuffix(end)
        start = position.rpartition(".")[0] + "."
        # The graph behind a tool is a part of the app's, which is known to be the same.
        shape = None if start.endswith(f"/{AS_TOOL}.") else outline_digest(effect.input)
        saved = (
            self._runs.get((at.path.rpartition("/")[0], encoded(at.scope.task)), [])
            if self._runs
            else []
        )
        for path in saved:
            its_shape = self._progress.values[path].get("shape")
            is_callers = path.removeprefix(start).removesuffix(end).rstrip("'").isdigit()
            if is_callers and (its_shape == shape or has_digest(effect.input, its_shape)):
                saved.remove(path)
                at.path = path
                return
        while at.path in self._progress.values:
            position += "'"
            at.path = position + end
        if shape:
            self._lease.changes.values.setdefault(at.path, {})["shape"] = shape
