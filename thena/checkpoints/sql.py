"""The tables, statements and lease rules that both SQL stores share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from thena.durable.deletion import leave_to_thread
from thena.durable.format import THREAD, Ending
from thena.durable.store import StoredRun, is_thread_record
from thena.errors import (
    CheckpointError,
    DefinitionError,
    RunClaimedError,
    RunExistsError,
    UnknownRunError,
)

TABLES_VERSION = 1

# Each database fills in {bytes}, its type for them, and {now}, its clock in Unix seconds.
CREATE_TABLES = f"""
    CREATE TABLE IF NOT EXISTS thena_tables (version INTEGER NOT NULL);
    CREATE TABLE IF NOT EXISTS thena_runs (
        run_id TEXT NOT NULL PRIMARY KEY,
        status TEXT NOT NULL,
        owner TEXT,
        lease_until DOUBLE PRECISION NOT NULL,
        updated_at DOUBLE PRECISION NOT NULL,
        entry_count INTEGER NOT NULL
    );
    CREATE TABLE IF NOT EXISTS thena_entries (
        run_id TEXT NOT NULL REFERENCES thena_runs ON DELETE CASCADE,
        number INTEGER NOT NULL,
        entry {{bytes}} NOT NULL,
        PRIMARY KEY (run_id, number)
    );
    INSERT INTO thena_tables SELECT {TABLES_VERSION} WHERE NOT EXISTS (SELECT 1 FROM thena_tables);
"""
READ_VERSION = "SELECT max(version) FROM thena_tables"

_CREATE = """
    INSERT INTO thena_runs (run_id, status, owner, lease_until, updated_at, entry_count)
    VALUES ($1, 'running', $2, {now} + $3, {now}, 1) ON CONFLICT DO NOTHING
"""
CLAIM = """
    UPDATE thena_runs SET owner = $2, lease_until = {now} + $3
    WHERE run_id = $1 AND lease_until <= {now}
"""
# These three ask who the owner is, and not what time it is. So a late owner may go on until
# another claims the run, and a wrong clock can never give a run two writers.
_APPEND = """
    UPDATE thena_runs
    SET entry_count = entry_count + 1, status = 'running', updated_at = {now},
        lease_until = {now} + $3
    WHERE run_id = $1 AND owner = $2
"""
_RENEW = "UPDATE thena_runs SET lease_until = {now} + $3 WHERE run_id = $1 AND owner = $2"
_RELEASE = """
    UPDATE thena_runs
    SET owner = NULL, lease_until = 0, status = coalesce($3, status),
        updated_at = CASE WHEN status = coalesce($3, status) THEN updated_at ELSE {now} END
    WHERE run_id = $1 AND owner = $2
"""
_DELETE = "DELETE FROM thena_runs WHERE run_id = $1 AND lease_until <= {now}"
_EXISTS = "SELECT 1 FROM thena_runs WHERE run_id = $1"
_START = """
    SELECT status, entry FROM thena_runs JOIN thena_entries USING (run_id)
    WHERE run_id = $1 AND number = 1
"""
READ = """
    SELECT entry_count, entry FROM thena_runs LEFT JOIN thena_entries USING (run_id)
    WHERE run_id = $1 ORDER BY number
"""
_LIST = """
    SELECT run_id, status, lease_until > {now}, updated_at FROM thena_runs
    WHERE status = coalesce($1, status) ORDER BY updated_at DESC, run_id
"""

HELD = (
    "has an owner at work on it. Try again when that one has finished; "
    "if its process died, its lease runs out by itself."
)
_LOST = (
    "was taken over by another owner after this one's lease ran out. "
    "Raise lease_seconds if a step can block the event loop for that long."
)


class SqlCheckpoints(ABC):
    """The `Checkpoints` protocol over any database that can `_change` a run and `_select` rows."""

    def __init__(self, lease_seconds: float) -> None:
        if not isinstance(lease_seconds, int | float) or not 0 < lease_seconds < math.inf:
            raise DefinitionError(
                f"{type(self).__name__}: lease_seconds is a number above 0, not {lease_seconds!r}."
            )
        self.lease_seconds = lease_seconds

    async def create(self, run_id: str, owner: str, entry: bytes) -> None:
        """Add a `running` run with its first entry, held by `owner`. The id must be new."""
        if not await self._change(_CREATE, run_id, owner, self.lease_seconds, entry=entry):
            raise RunExistsError(
                f"Run {run_id!r} is already in {self!r}. "
                "Continue it with app.resume, or choose another run_id."
            )

    async def claim(self, run_id: str, owner: str) -> list[bytes]:
        """Take a run that has no live lease, or raise `RunClaimedError`. Returns its entries."""
        await self._require(HELD, CLAIM, run_id, owner, self.lease_seconds)
        try:
            return await self.read(run_id)
        except CheckpointError:
            await self.release(run_id, owner, None)
            raise

    async def append(self, run_id: str, owner: str, entry: bytes, *, flush: bool = True) -> None:
        """Store the next entry, mark the run `running` and renew the lease.

        Every entry is flushed to the disk, whatever `flush` is.
        """
        await self._require(_LOST, _APPEND, run_id, owner, self.lease_seconds, entry=entry)

    async def renew(self, run_id: str, owner: str) -> None:
        """Extend the lease."""
        await self._require(_LOST, _RENEW, run_id, owner, self.lease_seconds, flush=False)

    async def release(self, run_id: str, owner: str, status: str | None) -> None:
        """Give the run up, and set its status unless that is `None`."""
        await self._require(_LOST, _RELEASE, run_id, owner, status, flush=status != THREAD)

    async def read(self, run_id: str) -> list[bytes]:
        """The run's entries in order, without claiming it."""
        return self._entries(run_id, await self._select(READ, run_id))

    def _entries(self, run_id: str, rows: Sequence[Any]) -> list[bytes]:
        if not rows:
            raise self._unknown(run_id)
        written, entries = rows[0][0], [entry for _, entry in rows if entry is not None]
        if len(entries) != written:  # Without its last entries, a run would repeat its last tools.
            raise CheckpointError(
                f"The checkpoint of run {run_id!r} is damaged: {self!r} has {len(entries)} of its "
                f"{written} entries. Restore the store from a backup, or delete the run."
            )
        return [*map(_as_bytes, entries)]

    async def runs(self, *, status: str | None = None) -> list[StoredRun]:
        """All stored runs in one list, or those of one status, the most recently written first."""
        return [
            StoredRun(
                run_id=id,
                status=status,
                claimed=bool(held),
                updated_at=datetime.fromtimestamp(at, UTC),
            )
            for id, status, held, at in await self._select(_LIST, status)
            if not is_thread_record(id)
        ]

    async def delete(self, run_id: str) -> None:
        """Remove a run. One with a live lease raises `RunClaimedError`.

        Its thread keeps its work, even if it crashed.
        """
        for status, first in await self._select(_START, run_id):
            if not Ending(status).is_final:  # Else its thread has all of it.
                await leave_to_thread(self, run_id, _as_bytes(first))
        await self._require(HELD, _DELETE, run_id)

    @abstractmethod
    async def aclose(self) -> None:
        """Close idle connections. The store stays usable, since several apps may share it."""

    @abstractmethod
    async def _change(
        self, statement: str, *arguments: object, entry: bytes | None = None, flush: bool = True
    ) -> bool:
        """Whether `statement` changed the run's row. If so, `entry` is stored with it, as one.

        The first argument is the run's id. Without `flush` it changes only a lease, which matters
        only while its owner lives.
        """

    @abstractmethod
    async def _select(self, query: str, argument: object) -> Sequence[Any]:
        """The rows that `query` finds."""

    def _check_version(self, version: int | None) -> None:
        if version != TABLES_VERSION:
            raise CheckpointError(
                f"The tables of {self!r} are of version {version}, and this thena knows version "
                f"{TABLES_VERSION}. Upgrade thena, or use another database."
            )

    async def _require(
        self, reason: str, statement: str, run_id: str, *values: object, **options: Any
    ) -> None:
        """Make a change to a run. If the run exists and is not changed, `reason` is why."""
        if not await self._change(statement, run_id, *values, **options):
            raise await self._refusal(run_id, reason)

    async def _refusal(self, run_id: str, reason: str) -> CheckpointError:
        if await self._select(_EXISTS, run_id):
            return RunClaimedError(f"Run {run_id!r} {reason}")
        return self._unknown(run_id)

    def _unknown(self, run_id: str) -> UnknownRunError:
        return UnknownRunError(f"There is no run {run_id!r} in {self!r}. Its runs() lists them.")


def _as_bytes(entry: object) -> bytes:
    """SQLite keeps whatever an editor puts in a column. The entry's checksum then judges it."""
    return entry if isinstance(entry, bytes) else str(entry).encode()
