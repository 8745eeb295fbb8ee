"""One owner's hold on a stored run: the claim, its renewal, and the queue of writes."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from contextlib import nullcontext, suppress
from secrets import token_hex
from typing import Protocol

from thena.durable.format import Changes, encode_entry
from thena.durable.store import Checkpoints
from thena.errors import CheckpointError
from thena.runner.halts import outlast


class Record(Protocol):
    """The run's report, which must have one writer too, and never lag behind the store."""

    async def take_over(self, confirm: Callable[[], Awaitable[None]], *, resumed: bool) -> None: ...
    async def flush(self) -> None: ...


class Lease:
    """Once a save has failed, every later one fails too, so that no further tool starts.

    Attributes:
        changes: What the next entry will hold.
        complete: Adds what is gathered only as an entry is written.
        has_written: Whether this owner has changed the stored run.
        is_padded: Whether its entries are a thread's, or those of a run on one.
        entries: Those that it claimed, and if it `is_padded`, those that it has written since.
    """

    def __init__(self, store: Checkpoints, run_id: str, record: Record | None = None) -> None:
        self.run_id, self.changes, self.has_written = run_id, Changes(), False
        self.is_padded, self.entries = False, list[bytes]()
        self.complete: Callable[[], object] = lambda: None
        self.failure: CheckpointError | None = None
        self._store, self._token, self._record = store, token_hex(16), record
        self._count = 0
        self._is_due = self._flush = False
        self._is_queued = False  # Whether the latest write has yet to take the changes.
        self._latest: asyncio.Task[None] | None = None
        self._written = asyncio.Event()  # Set by the latest write. A waiter can't cancel it.
        self._renewal: asyncio.TimerHandle | asyncio.Task[None] | None = None  # While it is held.

    @property
    def _owner(self) -> str:
        return f"{self._token}.{os.getpid()}"  # A forked child inherits the lease, but no rights.

    async def create(self) -> None:
        await self._store.create(self.run_id, self._owner, self._next_entry())
        self._renew_later()

    async def claim(self) -> list[bytes]:
        entries = await self._store.claim(self.run_id, self._owner)
        self.entries, self._count = list(entries), len(entries)
        self._renew_later()
        return entries

    async def take_record(self, *, resumed: bool) -> None:
        if self._record:
            await self._record.take_over(self.confirm, resumed=resumed)

    async def confirm(self) -> None:
        """Raise unless this is still the owner."""
        await self._store.renew(self.run_id, self._owner)

    async def release(self, status: str | None, *, confirm: bool = False) -> None:
        """Give the run up, if it is held. If the store can't be told, the lease runs out.

        With `confirm`, raise unless this was the owner to the last.
        """
        renewal, self._renewal = self._renewal, None
        if renewal:
            renewal.cancel()
            if isinstance(renewal, asyncio.Task):
                await outlast([renewal])
            with nullcontext() if confirm else suppress(CheckpointError):
                await self._store.release(self.run_id, self._owner, status)

    def fail(self, problem: str) -> CheckpointError:
        """Refuse every save from now on. Returns the first failure."""
        self.failure = self.failure or CheckpointError(f"Run {self.run_id!r} {problem}")
        return self.failure

    def mark(self, path: str) -> None:
        """Set apart the changes so far, so that a fork can start just before `path`."""
        self.complete()
        earlier, self.changes = self.changes, Changes()
        self.changes.before, earlier.before = earlier.before, []
        self.changes.before.append((path, earlier))

    def fall_due(self, *, flush: bool = False) -> None:
        """The changes must be saved before the next call. With `flush`, against a power cut too."""
        self._is_due = True
        self._flush |= flush

    def save_soon(self) -> None:
        """Queue a write of what is due, which any save that follows at once will share."""
        if self._is_due and not self._is_queued:
            self._is_queued, self._written = True, asyncio.Event()
            self._latest = asyncio.create_task(self._write(self._latest, self._written))

    async def save(self) -> None:
        """Return once the store holds all that is due."""
        self.save_soon()
        if self._latest:
            await self._written.wait()
        if self.failure:
            raise self.failure

    async def save_now(self) -> None:
        """Return once the store holds the changes, whether or not they were due."""
        self.fall_due(flush=True)
        await self.save()

    async def _write(self, previous: asyncio.Task[None] | None, written: asyncio.Event) -> None:
        try:
            if previous:
                await previous
            flush, self._flush = self._flush, False
            self._is_queued = self._is_due = False
            entry = self._next_entry()
            if self._record:  # A resume tells of nothing that the store holds as finished.
                await self._record.flush()
            await self._store.append(self.run_id, self._owner, entry, flush=flush)
        except CheckpointError as error:
            self.failure = error
        except Exception as error:
            self.fail(f"can't be saved: {error!r}").__cause__ = error
        except asyncio.CancelledError:  # The loop is closing, and the entry may not be stored.
            self.fail("was interrupted in a save.")
            raise
        finally:
            written.set()

    def _next_entry(self) -> bytes:
        self.complete()
        if self.failure:
            raise self.failure
        changes, self.changes = self.changes, Changes()
        entry = encode_entry(self._count, changes, padded=self.is_padded)
        self._count, self.has_written = self._count + 1, True
        if self.is_padded:
            self.entries.append(entry)
        return entry

    def _renew_later(self) -> None:
        """Most leases end before their first renewal, and so need no task."""

        def start() -> None:
            self._renewal = asyncio.create_task(self._renew())

        self._renewal = asyncio.get_running_loop().call_later(self._store.lease_seconds / 3, start)

    async def _renew(self) -> None:
        with suppress(CheckpointError):  # The next save finds out whether the lease is lost.
            await self.confirm()
        if self._renewal:  # A store may have swallowed the cancellation.
            self._renew_later()
