"""Checkpoints in a PostgreSQL database."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from thena.checkpoints.sql import CREATE_TABLES, READ_VERSION, SqlCheckpoints
from thena.errors import StoreUnavailableError
from thena.postgres import Pool

if TYPE_CHECKING:
    from asyncpg import Connection

_HAS_TABLES = "SELECT to_regclass('thena_tables') IS NOT NULL"
# IF NOT EXISTS alone fails when two sessions create a table at once.
_ONE_CREATOR = "SELECT pg_advisory_xact_lock(hashtext('thena_tables'));"
# Stands for $1, the run's id, so that each change turns flushing on for its own commit.
_FLUSHED_ID = """(
    SELECT $1::text WHERE CASE current_setting('synchronous_commit')
    WHEN 'off' THEN set_config('synchronous_commit', 'on', true) = 'on' ELSE true END
)"""
# One statement and no open transaction, so an owner that freezes holds no lock on its run.
_WITH_ENTRY = """
    WITH run AS ({statement} RETURNING run_id, entry_count)
    INSERT INTO thena_entries SELECT run_id, entry_count, ${parameter} FROM run
"""


class PostgresCheckpoints(SqlCheckpoints):
    """Keeps runs in PostgreSQL, for processes on many machines. Needs the `postgres` extra.

    It opens up to 8 connections for each event loop, is safe across `fork` and works behind a
    pooler in transaction mode. A statement may take 30 seconds, and commits are synchronous. It has
    not been run against a hosted service.

    A server that has answered before gets about 8 seconds to come back. A connection that drops in
    a save fails the run with `CheckpointError`, and the run can be resumed. The DSN is never shown
    in a `repr` or an error.

    Of a DSN's options, those for TLS, `connect_timeout` and `application_name` are honoured. Only
    `sslmode=verify-full` proves who the server is, by `sslrootcert` or the system's roots, and it
    stands in for `channel_binding=require`. A safeguard that asyncpg can't enforce, such as
    `require_auth`, raises `DefinitionError`. `keepalives` and other clients' options are ignored.
    Any other is sent as a setting, which a pooler may refuse.

    Args:
        dsn: As in `postgresql://user:password@host/database`. The tables are created on first use.
        lease_seconds: How long after its owner dies a run can be resumed, by the server's clock.
    """

    def __init__(self, dsn: str, *, lease_seconds: float = 30) -> None:
        super().__init__(lease_seconds)
        self._pool = Pool(
            dsn, name="PostgresCheckpoints", error=StoreUnavailableError, on_open=self._prepare
        )

    def __repr__(self) -> str:
        return "PostgresCheckpoints(...)"

    async def aclose(self) -> None:
        """Close idle connections. The store stays usable, since several apps may share it."""
        await self._pool.aclose()

    async def _change(
        self, statement: str, *arguments: object, entry: bytes | None = None, flush: bool = True
    ) -> bool:
        # All is flushed, since an owner on another machine outlives the server's power cut.
        statement = re.sub(r"\$1\b", _FLUSHED_ID, _in_dialect(statement))
        if entry is not None:
            arguments = (*arguments, entry)
            statement = _WITH_ENTRY.format(statement=statement, parameter=len(arguments))
        async with self._pool.connection() as connection:
            outcome = await connection.execute(statement, *arguments)
        return outcome.endswith(" 1")  # As in "UPDATE 1" or "INSERT 0 1".

    async def _select(self, query: str, argument: object) -> Sequence[Any]:
        async with self._pool.connection() as connection:
            return await connection.fetch(_in_dialect(query), argument)

    async def _prepare(self, connection: "Connection") -> None:
        if not await connection.fetchval(_HAS_TABLES):
            await connection.execute(_ONE_CREATOR + _in_dialect(CREATE_TABLES))
        self._check_version(await connection.fetchval(READ_VERSION))


def _in_dialect(statement: str) -> str:
    return statement.format(now="date_part('epoch', clock_timestamp())", bytes="BYTEA")
