"""Checkpoint stores in memory, whose entries a test can cut, damage or refuse."""

import asyncio
import math
from dataclasses import dataclass
from datetime import UTC, datetime

from thena import CheckpointError, RunClaimedError
from thena.checkpoints import StoredRun


class ListStore:
    lease_seconds = 30

    def __init__(self, entries=(), *, fail_from=None):
        self.entries, self.fail_from = list(entries), fail_from
        self.owner = self.status = None
        self.renewed = asyncio.Event()

    async def create(self, run_id, owner, entry):
        if self.entries:
            raise CheckpointError("The run exists.")
        self.owner = owner
        await self.append(run_id, owner, entry)

    async def claim(self, run_id, owner):
        if self.owner:
            raise RunClaimedError("The run is claimed.")
        self.owner = owner
        return self.entries.copy()

    async def append(self, run_id, owner, entry, *, flush=True):
        await asyncio.sleep(0)
        if len(self.entries) == self.fail_from:
            raise OSError("disk full")
        self.entries.append(entry)
        self.status = "running"

    async def renew(self, run_id, owner):
        self.renewed.set()

    async def release(self, run_id, owner, status):
        self.owner, self.status = None, status or self.status

    async def read(self, run_id):
        return self.entries

    async def aclose(self):
        pass


@dataclass
class Row:
    entries: list[bytes]
    owner: str | None
    status: str = "running"


class PlainStore:
    """A store as a user would write it from the protocol: it knows of no thread, and no subclass
    of `CheckpointError` but one. Its leases last until `restart`."""

    lease_seconds = 30

    def __init__(self):
        self.rows, self.writes_left = {}, math.inf
        self.written = self.calls = 0

    @classmethod
    def loaded(cls, path):
        """From lines of an id, a space and an entry."""
        store = cls()
        for line in path.read_bytes().splitlines():
            run_id, _, entry = line.partition(b" ")
            store.rows.setdefault(run_id.decode(), Row([], None)).entries.append(entry)
        return store

    def restart(self):
        """Let every lease run out. Returns whether the process had died."""
        for row in self.rows.values():
            row.owner = None
        has_died, self.writes_left = self.writes_left < 0, math.inf
        return has_died

    async def _enter(self, *, writes=True):
        await asyncio.sleep(0)
        self.calls, self.writes_left = self.calls + 1, self.writes_left - writes
        if self.writes_left < 0:
            raise CheckpointError("The process is dead.")

    async def _row(self, run_id, owner=..., *, writes=True):
        await self._enter(writes=writes)
        if run_id not in self.rows:
            raise CheckpointError(f"No run {run_id}.")
        if owner not in (..., self.rows[run_id].owner):
            raise RunClaimedError(f"Run {run_id} has another owner.")
        return self.rows[run_id]

    async def create(self, run_id, owner, entry):
        await self._enter()
        if run_id in self.rows:
            raise CheckpointError("The run exists.")
        self.rows[run_id] = Row([entry], owner)
        self.written += len(entry)

    async def claim(self, run_id, owner):
        row = await self._row(run_id, None)
        row.owner = owner
        return row.entries.copy()

    async def append(self, run_id, owner, entry, *, flush=True):
        row = await self._row(run_id, owner)
        row.entries.append(entry)
        row.status = "running"
        self.written += len(entry)

    async def renew(self, run_id, owner):
        await self._row(run_id, owner)

    async def release(self, run_id, owner, status):
        row = await self._row(run_id, owner)
        row.owner, row.status = None, status or row.status

    async def read(self, run_id):
        return (await self._row(run_id, writes=False)).entries.copy()

    async def runs(self, *, status=None):
        await self._enter(writes=False)
        now = datetime.now(UTC)
        return [
            StoredRun(run_id=id, status=row.status, claimed=bool(row.owner), updated_at=now)
            for id, row in self.rows.items()
            if status in (None, row.status)
        ]

    async def delete(self, run_id):
        await self._row(run_id, None)
        del self.rows[run_id]

    async def aclose(self):
        pass
