"""Checkpoints in a SQLite file."""

import os
import sqlite3
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from thena.checkpoints.sql import CREATE_TABLES, READ_VERSION, SqlCheckpoints
from thena.checkpoints.sqlite_thread import SqliteThread
from thena.errors import DefinitionError, StoreUnavailableError

T = TypeVar("T")

_BUSY_SECONDS = 30
_HAS_TABLES = "SELECT 1 FROM sqlite_master WHERE name = 'thena_tables'"
_ADD_ENTRY = """
    INSERT INTO thena_entries SELECT run_id, entry_count, ?2 FROM thena_runs WHERE run_id = ?1
"""
# Without fullfsync, a flush on macOS stops at the disk's cache.
_SETTINGS = "PRAGMA fullfsync = ON; PRAGMA foreign_keys = ON"

# Closing a file drops every POSIX lock that the process has on it, so no thread may connect while
# another is creating the file.
_creating_a_file = threading.Lock()


class SqliteCheckpoints(SqlCheckpoints):
    """Keeps runs in a SQLite file, which any number of processes on one machine may share.

    Args:
        path: The file. It is created on first use, with its folder, for its owner's eyes only.
        lease_seconds: How long after its owner dies a run can be resumed.
        fsync: Whether to flush the disk before each tool that must not be repeated. Without it, a
            save survives any crash of the process, but the latest may not survive a power cut.
    """

    def __init__(
        self, path: str | os.PathLike[str], *, lease_seconds: float = 30, fsync: bool = False
    ) -> None:
        super().__init__(lease_seconds)
        if (
            not isinstance(path, str | os.PathLike)
            or path in ("", ":memory:")
            or "://" in str(path)
        ):
            raise DefinitionError(
                "SqliteCheckpoints takes the path of a file, such as 'runs.db', "
                "since a run must outlive its process. For a DSN, use PostgresCheckpoints."
            )
        self._path = Path(path).expanduser().absolute()
        self._fsync = fsync
        self._thread = SqliteThread(self._connect)

    def __repr__(self) -> str:
        return f"SqliteCheckpoints({str(self._path)!r})"

    async def aclose(self) -> None:
        """Close the file. The store stays usable, since several apps may share it."""
        await self._thread.aclose()

    async def _change(
        self,
        statement: str,
        run_id: str,
        *arguments: object,
        entry: bytes | None = None,
        flush: bool = False,
    ) -> bool:
        def change(connection: sqlite3.Connection) -> bool:
            changed = connection.execute(_in_dialect(statement), (run_id, *arguments)).rowcount > 0
            if changed and entry is not None:
                connection.execute(_ADD_ENTRY, (run_id, entry))
            return changed

        return await self._run(change, flush=flush and self._fsync)

    async def _select(self, query: str, argument: object) -> Sequence[Any]:
        return await self._run(
            lambda connection: connection.execute(_in_dialect(query), (argument,)).fetchall()
        )

    async def _run(self, work: Callable[[sqlite3.Connection], T], *, flush: bool = False) -> T:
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
            connection.executescript(_SETTINGS)
            if not connection.execute(_HAS_TABLES).fetchall():
                _turn_on_wal(connection)
                connection.executescript(f"BEGIN IMMEDIATE; {_in_dialect(CREATE_TABLES)} COMMIT")
            self._check_version(connection.execute(READ_VERSION).fetchone()[0])
        except BaseException:
            connection.close()
            raise
        return connection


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
