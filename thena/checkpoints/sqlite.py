"""Checkpoints in a SQLite file."""

import asyncio
import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from thena.checkpoints.sql import CLAIM, CREATE_TABLES, HELD, READ, READ_VERSION, SqlCheckpoints
from thena.checkpoints.sqlite_thread import SqliteThread, Work
from thena.errors import DefinitionError, StoreUnavailableError

_BUSY_SECONDS = 30
_HAS_TABLES = "SELECT 1 FROM sqlite_master WHERE name = 'thena_tables'"
_ADD_ENTRY = """
    INSERT INTO thena_entries SELECT run_id, entry_count, ?2 FROM thena_runs WHERE run_id = ?1
"""
# Without fullfsync, a flush on macOS stops at the disk's cache.
_SETTINGS = "PRAGMA fullfsync = ON; PRAGMA foreign_keys = ON; PRAGMA synchronous = {}"

# Closing a file drops every POSIX lock that the process has on it, so no thread may connect while
# another is creating the file.
_creating_a_file = threading.Lock()


class SqliteCheckpoints(SqlCheckpoints):
    """Keeps runs in a SQLite file, which any number of processes on one machine may share.

    The file must not be on a network file system. It is switched to WAL mode, and a save waits up
    to 30 seconds for another writer. The store makes the tables `thena_runs`, `thena_entries` and
    `thena_tables`, and touches no others. It is safe across `fork`.

    Args:
        path: The file. It is created on first use, with its folder, for its owner's eyes only.
            An existing file keeps its permissions.
        lease_seconds: How long after its owner dies a run can be resumed.
        fsync: Whether each save waits for the disk. Without it, a save survives any crash of the
            process, but a power cut can lose the latest, and a tool may then run twice.
    """

    def __init__(
        self, path: str | os.PathLike[str], *, lease_seconds: float = 30, fsync: bool = True
    ) -> None:
        super().__init__(lease_seconds)
        if (
            not isinstance(path, str | os.PathLike)
            or path in ("", ":memory:")
            or "://" in str(path)
        ):
            raise DefinitionError(
                "SqliteCheckpoints takes the path of a file, such as 'runs.db', "
                "since a run must outlive its process. For a DSN, use PostgresCheckpoints, "
                "and in a test MemoryCheckpoints."
            )
        self._path = Path(path).expanduser().absolute()
        self._settings = _SETTINGS.format("FULL" if fsync else "NORMAL")
        self._thread = SqliteThread(self._connect)

    def __repr__(self) -> str:
        return f"SqliteCheckpoints({str(self._path)!r})"

    async def aclose(self) -> None:
        """Close the file. The store stays usable, since several apps may share it."""
        if thread := self._thread.stop():
            await asyncio.to_thread(thread.join)

    async def claim(self, run_id: str, owner: str) -> list[bytes]:
        """Take a run that has no live lease, or raise `RunClaimedError`. Returns its entries."""

        def claim(connection: sqlite3.Connection) -> list[bytes]:
            claiming = connection.execute(_in_dialect(CLAIM), (run_id, owner, self.lease_seconds))
            if not claiming.rowcount:
                return []
            return self._entries(run_id, [*connection.execute(_in_dialect(READ), [run_id])])

        if entries := await self._run(claim):
            return list(entries)
        raise await self._refusal(run_id, HELD)

    async def _change(
        self, statement: str, *arguments: object, entry: bytes | None = None, flush: bool = True
    ) -> bool:
        def change(connection: sqlite3.Connection) -> bool:
            changed = connection.execute(_in_dialect(statement), arguments).rowcount > 0
            if changed and entry is not None:
                connection.execute(_ADD_ENTRY, (arguments[0], entry))
            return changed

        return bool(await self._run(change, flush=flush))

    async def _select(self, query: str, argument: object) -> Sequence[Any]:
        query = _in_dialect(query)
        return list(await self._run(lambda connection: [*connection.execute(query, [argument])]))

    async def _run(self, work: Work, *, flush: bool = False) -> Any:
        try:
            return await self._thread.run(work, flush=flush)
        except (sqlite3.Error, OSError, ValueError) as error:
            raise StoreUnavailableError(
                f"{self!r} failed: {error}. "
                "Check that it is a SQLite file that you may write, on a local disk with room."
            ) from error

    def _connect(self) -> sqlite3.Connection:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with _creating_a_file, suppress(FileExistsError):
            self._path.touch(mode=0o600, exist_ok=False)
        connection = sqlite3.connect(self._path, timeout=_BUSY_SECONDS, isolation_level="IMMEDIATE")
        try:
            connection.create_function("unix_time", 0, time.time)
            connection.executescript(self._settings)
            if not connection.execute(_HAS_TABLES).fetchall():
                _turn_on_wal(connection)
                connection.executescript(f"BEGIN IMMEDIATE; {_in_dialect(CREATE_TABLES)} COMMIT")
            self._check_version(connection.execute(READ_VERSION).fetchone()[0])
        except BaseException:
            connection.close()
            raise
        return connection


class MemoryCheckpoints(SqliteCheckpoints):
    """Keeps runs and threads for as long as this object lives, for tests and notebooks."""

    def __init__(self, *, lease_seconds: float = 30) -> None:
        SqlCheckpoints.__init__(self, lease_seconds)
        self._lock = threading.Lock()
        self._database = sqlite3.connect(":memory:", check_same_thread=False)
        self._database.create_function("unix_time", 0, time.time)
        self._database.executescript(f"{_SETTINGS.format('OFF')}; {_in_dialect(CREATE_TABLES)}")
        weakref.finalize(self, self._database.close)

    def __repr__(self) -> str:
        return "MemoryCheckpoints()"

    async def aclose(self) -> None:
        """Nothing is lost: the store stays usable."""

    async def _run(self, work: Work, *, flush: bool = False) -> Any:
        with self._lock, self._database:
            return work(self._database)


def _turn_on_wal(connection: sqlite3.Connection) -> None:
    """SQLite waits its turn to write, but not to change the journal mode. So wait here."""
    deadline = time.monotonic() + _BUSY_SECONDS
    while True:
        try:
            connection.executescript("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


@cache
def _in_dialect(statement: str) -> str:
    return statement.format(now="unix_time()", bytes="BLOB").replace("$", "?")
