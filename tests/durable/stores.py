"""A checkpoint store in memory, whose entries a test can cut, damage or refuse."""

import asyncio

from thena import CheckpointError, RunClaimedError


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
