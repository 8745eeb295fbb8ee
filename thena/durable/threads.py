"""A thread: a stored conversation, on which one run after another builds.

A store keeps it as it does a run. Its entries name each run as it starts, and take in that run's
work when it ends. Until then the run's own entries tell the rest, so a run's end is the thread's
too. The thread is locked only for those two writes. In between, the run's lease keeps others out.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from random import uniform
from time import monotonic
from typing import Any

import msgspec
from msgspec import Struct

from thena.durable.format import RUNNING, THREAD, Changes, Edit, Ending, Progress, decode_entry
from thena.durable.lease import Lease
from thena.durable.reading import base_of, entries_of, read_progress, thread_of
from thena.durable.salvage import saved_scope, work_so_far
from thena.durable.store import Checkpoints, is_thread_record, record_of
from thena.durable.values.codec import Packer, as_json
from thena.durable.values.splices import splices
from thena.errors import (
    CheckpointError,
    RunClaimedError,
    RunExistsError,
    StoreUnavailableError,
    ThreadBusyError,
    UnknownRunError,
)
from thena.graph.conversation import Scope
from thena.prefixes import shared_prefix
from thena.schema.shape import Mismatch
from thena.values.messages import Message, ToolCall

_STATE = f"{THREAD}#state"


class Thread:
    """One thread of a store. `saved` is the fold of its entries, as they were last read.

    Without `checks_id`, a new run's id is taken to be new, as a random one is.
    """

    def __init__(self, store: Checkpoints, id: str, *, checks_id: bool = True) -> None:
        self.id, self.saved, self._checks_id = id, Progress(), checks_id
        self._store, self._record, self._entries = store, record_of(id), list[bytes]()
        self._lock = Lease(store, self._record)

    @asynccontextmanager
    async def vacated(self, run_id: str) -> AsyncIterator[Progress]:
        """Lock the thread for a new run, with the work of the last one taken in."""
        async with self.locked():
            if self._checks_id and await entries_of(self._store, run_id, sure=False):
                raise RunExistsError(
                    f"Run {run_id!r} is already in the store. "
                    "Continue it with app.resume, or choose another run_id."
                )
            try:
                await self.clear_guard()
            except RunClaimedError:
                words = f"Thread {self.id!r} is being deleted. Try again in a moment."
                raise ThreadBusyError(words, run_id=self.saved.run) from None
            if last := await self.last_run():
                await self._take_over(last)
            yield self.saved

    def state(self, kind: type, packer: Packer) -> Any:
        """The thread's state as a `kind`, or `None` if it has none yet."""
        try:
            return packer.as_state(kind, text) if (text := self.saved.texts.get(_STATE)) else None
        except (Mismatch, TypeError, ValueError) as error:
            raise CheckpointError(
                f"The state of thread {self.id!r} does not fit {kind.__name__}: {error}. "
                "Give each new field a default, and keep the types of the others."
            ) from None

    async def admit(self, run: Lease) -> None:
        """Give the vacated thread to a run, and create that. A crash between the two loses none."""
        if run.failure:
            raise run.failure
        await self._append(Changes(run=run.run_id))
        await run.create()
        await self._lock.release(THREAD, confirm=True)  # Whoever locks it next finds the run.

    async def rejoin(self, run: Lease, entries: list[bytes]) -> Progress:
        """The progress of a run that was claimed to be resumed, unless the thread has left it."""
        async with self.locked():
            progress = await self.progress_of(run.run_id, entries)
            if self.saved.run == run.run_id:
                if progress.ending.is_final:
                    await self.copy(progress)
            elif not progress.ending.is_final:
                await run.release(_status_of(progress))
                raise run.fail(
                    f"can't be resumed, since thread {self.id!r} has gone on from its finished "
                    "work. Send a new message to the thread."
                )
        return progress

    async def see_off(self, run: Lease, status: str | None) -> None:
        """Take in the work of a run that has ended, and release it.

        Only then is it listed as ended, and so deleted by a cleanup. Should the store fail here,
        the next message takes the work in.
        """
        listed = None
        try:
            with suppress(CheckpointError):
                if status:
                    async with self.locked():
                        if self.saved.run == run.run_id:
                            known = None if run.failure else run.entries
                            if last := await self.last_run(known):
                                await self.copy(last)
                listed = status
        finally:
            await run.release(listed)
        if listed and run.run_id not in self.saved.starts:  # The thread was deleted under it.
            with suppress(CheckpointError):
                if not self.saved.run:  # The lock has made it anew.
                    await self._store.delete(self._record)
                if await self.own_entries(run.run_id):
                    await self._store.delete(run.run_id)

    async def read(self) -> bool:
        """Read the entries without the lock. Returns whether there are any."""
        if entries := await entries_of(self._store, self._record):
            await self._fold(entries)
        return bool(entries)

    async def last_run(self, entries: list[bytes] | None = None) -> Progress | None:
        """The progress of the latest run, if it may hold work that the thread's entries lack."""
        if not (run_id := self.saved.run) or self.saved.ending.is_final:
            return None
        entries = entries or await self.own_entries(run_id)
        return await self.progress_of(run_id, entries) if entries else None

    async def clear_guard(self) -> None:
        """Remove what a deletion that died has left. One that is under way raises."""
        if is_thread_record(self.saved.run):
            await self.remove(self.saved.run)

    async def remove(self, run_id: str) -> None:
        try:
            await self._store.delete(run_id)
        except CheckpointError as error:  # Another may have deleted it meanwhile.
            if isinstance(error, RunClaimedError) or await entries_of(self._store, run_id):
                raise

    async def own_entries(self, run_id: str) -> list[bytes] | None:
        """A run may have been deleted, or never created, and its id since used by another."""
        entries = await entries_of(self._store, run_id)
        return entries if entries and thread_of(run_id, entries) == self.id else None

    async def progress_of(self, run_id: str, entries: list[bytes]) -> Progress:
        return await read_progress(
            run_id, entries, await base_of(run_id, self._entries, self.saved)
        )

    async def _take_over(self, last: Progress) -> None:
        """Take in the work of the last run, unless that is live or paused."""
        run, status = Lease(self._store, self.saved.run), None
        try:
            if last.ending.status != "paused":
                try:  # The claim shuts out an owner that is late, and not dead.
                    last = await self.progress_of(run.run_id, await run.claim())
                except RunClaimedError:
                    if not last.ending.is_final:
                        raise self.busy() from None
                except UnknownRunError:  # It was just deleted, after its work was taken in.
                    return
            if last.ending.status == "paused":
                fix = "Resume it first, with a decision on each pending call"
                raise self.busy("is paused", fix)
            await self.copy(last)
            if last.ending == RUNNING:
                run.changes.ending = Ending("failed")
                await run.save_now()
            status = _status_of(last)
        finally:
            await run.release(status)

    async def copy(self, run: Progress) -> None:
        """Save how the run's conversation and state differ from the thread's."""
        old, new = saved_scope(self.saved, THREAD, Scope()), work_so_far(run)
        changes = Changes(ending=Ending(_status_of(run)))
        for field in ("history", "memory"):
            if (before := getattr(old, field)) != (after := getattr(new, field)):
                kept = shared_prefix(before, after)
                changes.lists.setdefault(THREAD, {})[field] = kept, as_json(after[kept:])
        if old.filed != new.filed:
            changes.values[THREAD] = {"filed": as_json(new.filed)}
        before, after = self.saved.texts.get(_STATE), run.texts.get(f"{run.root}#state")
        if after and after != before:
            changes.edits.append(Edit(_STATE, list(splices(before, after)) if before else after))
        if changes != Changes(ending=self.saved.ending):
            await self._append(changes)

    async def _append(self, changes: Changes) -> None:
        self._lock.changes = changes
        await self._lock.save_now()
        self._entries.append(entry := self._lock.entries[-1])
        self.saved.add(decode_entry(self._record, self.saved.count, entry)[1])

    async def _fold(self, entries: list[bytes]) -> None:
        if (entries := list(entries)) != self._entries:  # It may have been deleted and regrown.
            self.saved, self._entries = await read_progress(self._record, entries), entries

    async def patiently(self, attempt: Callable[[], Awaitable[None]]) -> None:
        """Wait out a claim that is held for moments, or if its holder died for one lease."""
        deadline = monotonic() + 2 * self._store.lease_seconds + 5
        while monotonic() < deadline:
            with suppress(RunClaimedError):
                return await attempt()
            await asyncio.sleep(uniform(0.005, 0.05))
        await self.read()
        raise self.busy()

    @asynccontextmanager
    async def locked(self) -> AsyncIterator[None]:
        try:
            await self.patiently(self._take_lock)
            yield
        finally:
            await self._lock.release(THREAD)

    async def _take_lock(self) -> None:
        """Claim the thread's record, or else create it."""
        self._lock = lock = Lease(self._store, self._record)
        lock.is_padded = True
        try:
            await lock.claim()
        except (RunClaimedError, StoreUnavailableError):
            raise
        except CheckpointError:  # A user's store may not tell why.
            lock.changes = Changes(root=THREAD, thread=as_json(self.id))
            try:
                await lock.create()
            except CheckpointError:  # Another has just done so.
                await lock.claim()
        await self._fold(lock.entries)

    def busy(
        self, state: str = "is under way", fix: str = "Try again when that run has ended"
    ) -> ThreadBusyError:
        return ThreadBusyError(
            f"Thread {self.id!r} is busy: its run {self.saved.run!r} {state}. {fix}.",
            run_id=self.saved.run,
        )


def _status_of(run: Progress) -> str:
    """That of a run with no owner. If it has no ending, it crashed."""
    return "failed" if run.ending == RUNNING else run.ending.status


class SavedThread(Struct, frozen=True, kw_only=True):
    """A stored thread, as it was last saved.

    Attributes:
        history: Its conversation, with the finished work of a run that has not ended.
        run_ids: Its runs, the oldest first.
        pending: The calls that its last run waits for, if that is paused.
    """

    history: list[Message]
    run_ids: list[str]
    pending: list[ToolCall]


async def saved_thread(store: Checkpoints, thread: str) -> SavedThread:
    """Read a thread without locking it, and without its graph. One with no message is empty."""
    stored = Thread(store, thread)
    await stored.read()
    saved, last = stored.saved, await stored.last_run()
    scope = work_so_far(last) if last else saved_scope(saved, THREAD, Scope())
    waiting = last.pending if last and last.ending.status == "paused" else {}
    return SavedThread(
        history=msgspec.convert(scope.history, list[Message]),
        run_ids=list(saved.run_ids | {saved.run: None} if last else saved.run_ids),
        pending=msgspec.convert(list(waiting.values()), list[ToolCall]),
    )
