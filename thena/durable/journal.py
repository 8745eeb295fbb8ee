"""A durable run's link to its store: the claim, the lease, and the saving of its frames."""

import asyncio
from contextlib import suppress
from itertools import accumulate
from secrets import token_hex
from typing import Any

import msgspec
from msgspec import Struct

from thena.durable.codec import Packer
from thena.durable.deltas import Tracked
from thena.durable.format import Changes, Progress, encode_entry, ending_of, fold
from thena.durable.store import Checkpoints
from thena.errors import CheckpointError, DefinitionError
from thena.graph.outline import outline_digest
from thena.graph.steps import Workflow
from thena.runner.halts import outlast, uninterrupted
from thena.values.messages import Message

_UNSAVABLE = (TypeError, ValueError, OverflowError, RecursionError, msgspec.MsgspecError)


class Durability(Struct, frozen=True):
    """What every durable run of one app has in common."""

    store: Checkpoints
    packer: Packer
    shape: str

    def journal(self, run_id: str) -> "Journal":
        return Journal(self, run_id)


def durability_of(workflow: Workflow[Any], store: Checkpoints) -> Durability:
    if not hasattr(store, "claim"):
        raise DefinitionError("checkpoints= takes a store, such as SqliteCheckpoints(path).")
    return Durability(store, Packer(workflow), outline_digest(workflow))


class Journal:
    """Once a save has failed, every later one fails too, so that no further tool starts."""

    def __init__(self, durability: Durability, run_id: str) -> None:
        self._store, self.packer, self._shape = msgspec.structs.astuple(durability)
        self._run_id, self._owner = run_id, token_hex(16)
        self._progress = Progress()
        self.finished: set[str] = set()  # Before this resume: the paths that finished,
        self.begun: set[str] = set()  # and those with any progress at or under them.
        self._runs: dict[bytes, list[str]] = {}  # The saved runs' paths, by graph and prompt.
        self._tracked: dict[str, list[Tracked]] = {}
        self._changes = Changes()
        self._entries = 0
        self._has_effects = self._flush = False
        self._failure: CheckpointError | None = None
        self._is_queued = False  # Whether the latest write has yet to look at the frames.
        self._latest: asyncio.Task[None] | None = None
        self._written = asyncio.Event()  # Set by the latest write. A waiter can't cancel it.
        self._renewing: asyncio.Task[None] | None = None

    # The claim

    async def create(self, root: str) -> None:
        self._changes.root, self._changes.shape = root, self._shape
        await self._store.create(self._run_id, self._owner, self._next_entry())
        self._renewing = asyncio.create_task(self._renew())

    async def claim(self) -> None:
        entries = await self._store.claim(self._run_id, self._owner)
        self._renewing = asyncio.create_task(self._renew())
        self._entries = len(entries)
        self._progress = progress = await asyncio.to_thread(fold, self._run_id, entries)
        if progress.ending and progress.ending.is_final:
            await self.release(progress.ending.status)  # Its owner may have died just short of it.
            raise CheckpointError(
                f"Run {self._run_id!r} has finished ({progress.ending.status}), so there is "
                "nothing to resume. To go on, start a new run with its history=."
            )
        if progress.shape != self._shape:
            raise CheckpointError(
                f"Run {self._run_id!r} was saved by a graph of another shape: its steps, routes, "
                "tools or their names differ. Resume it with the graph that started it."
            )
        await asyncio.to_thread(self._survey, progress)

    def _survey(self, progress: Progress) -> None:
        self.finished = progress.finished
        for path in (*progress.values, *progress.lists, *progress.finished):
            self.begun.update(accumulate(path.split("/"), "{}/{}".format))
        with_tasks = [path for path, saved in progress.values.items() if saved.get("task")]
        for path in sorted(with_tasks, key=lambda path: (len(path), path)):
            saved = progress.values[path]
            key = msgspec.json.encode((saved.get("shape"), saved["task"]))
            self._runs.setdefault(key, []).append(path)

    async def end(self, status: str, output: Any = None, error: str | None = None) -> None:
        """Save how the run ended, and give it up, even if the caller is cancelled meanwhile."""

        async def finish() -> None:
            try:
                await self.save()
            finally:
                await self.release("failed" if self._failure else status)

        self._changes.ending = ending_of(status, output, error)
        self.note_effect(flush=True)
        await uninterrupted(finish())

    async def release(self, status: str | None = None) -> None:
        """Give the run up, if it is held. If the store can't be told, the lease runs out."""
        renewing, self._renewing = self._renewing, None
        if renewing:
            renewing.cancel()
            await outlast([renewing])
            with suppress(CheckpointError):
                await self._store.release(self._run_id, self._owner, status)

    async def _renew(self) -> None:
        while True:
            await asyncio.sleep(self._store.lease_seconds / 3)
            with suppress(CheckpointError):  # The next save finds out whether the lease is lost.
                await self._store.renew(self._run_id, self._owner)

    # The frames

    def keep(self, path: str, frame: Struct, packer: Packer) -> None:
        try:
            tracked = Tracked(path, frame, packer, self._progress)
        except _UNSAVABLE as error:
            self._failure = CheckpointError(
                f"Run {self._run_id!r} can't be restored at {path}: {error}. "
                "Resume it with the types that it was saved with."
            )
            raise self._failure from None
        self._tracked.setdefault(path, []).append(tracked)

    def position_of_run(
        self, parent: str, position: str, name: str, shape: str | None, task: Message
    ) -> str:
        """Where a nested run goes on from, or else a place that no saved one has.

        A resumed caller may start its runs in another order, so each is known by its graph and
        its prompt.
        """
        start, end = f"{parent}/{position.rpartition('.')[0]}.", f":{name}"
        saved = self._runs.get(msgspec.json.encode((shape, task)), []) if self._runs else []
        for path in saved:
            if path.removeprefix(start).removesuffix(end).rstrip("'").isdigit():
                saved.remove(path)
                return path[len(parent) + 1 : -len(end)]
        while f"{parent}/{position}{end}" in self.begun:
            position += "'"
        return position

    def leave(self, path: str, *, finished: bool) -> None:
        """Take a node's last changes for the next entry, and stop watching its frames."""
        self._collect(self._tracked.pop(path, []))
        if finished:
            self._changes.finished.append(path)

    def note_effect(self, *, flush: bool = False) -> None:
        """Something must be saved before the next call. With `flush`, against a power cut too."""
        self._has_effects = True
        self._flush |= flush

    def save_soon(self) -> None:
        """Queue a write of the effects so far, which any save that follows at once will share."""
        if self._has_effects and not self._is_queued:
            self._is_queued, self._written = True, asyncio.Event()
            self._latest = asyncio.create_task(self._write(self._latest, self._written))

    async def save(self) -> None:
        """Return once the store holds the effects so far."""
        self.save_soon()
        if self._latest:
            await self._written.wait()
        if self._failure:
            raise self._failure

    async def _write(self, previous: asyncio.Task[None] | None, written: asyncio.Event) -> None:
        try:
            if previous:
                await previous
            flush, self._flush = self._flush, False
            self._is_queued = self._has_effects = False
            await self._store.append(self._run_id, self._owner, self._next_entry(), flush=flush)
        except CheckpointError as error:
            self._failure = error
        except Exception as error:
            self._failure = CheckpointError(f"Run {self._run_id!r} can't be saved: {error!r}")
            self._failure.__cause__ = error
        except asyncio.CancelledError:  # The loop is closing, and the entry may not be stored.
            self._failure = CheckpointError(f"Run {self._run_id!r} was interrupted in a save.")
            raise
        finally:
            written.set()

    def _next_entry(self) -> bytes:
        for frames in self._tracked.values():
            self._collect(frames)
        if self._failure:
            raise self._failure
        changes, self._changes = self._changes, Changes()
        self._entries += 1
        return encode_entry(self._entries - 1, changes)

    def _collect(self, frames: list[Tracked]) -> None:
        try:
            for frame in frames:
                frame.add_changes(self._changes)
        except _UNSAVABLE as error:
            self._failure = self._failure or CheckpointError(
                f"Run {self._run_id!r} can't be saved: {error}. Its state, outputs and items "
                "must fit their declared types, and have a JSON form."
            )
