"""Vector memory in PostgreSQL, with the pgvector extension."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING

import msgspec

from thena.errors import VectorStoreError
from thena.memory.collection import MARK, check_collection, check_name
from thena.memory.store import Entry, Hit, Selector
from thena.postgres import Pool

if TYPE_CHECKING:
    from asyncpg import Connection

_LARGEST_INDEXED_SIZE = 2000  # pgvector's limit.
_ROWS_A_STATEMENT = 128

_DESCRIBE = """
    SELECT obj_description(oid, 'pg_class') AS mark, atttypmod AS size
    FROM pg_class LEFT JOIN pg_attribute ON attrelid = oid AND attname = 'embedding'
    WHERE oid = to_regclass($1)
"""
_ONE_CREATOR = "SELECT pg_advisory_xact_lock(hashtext('thena_memory'))"
_CREATE = """
    CREATE EXTENSION IF NOT EXISTS vector;
    CREATE TABLE {table} (
        id text NOT NULL,
        dataset text NOT NULL,
        text text NOT NULL,
        payload jsonb NOT NULL,
        embedding vector({size}) NOT NULL,
        PRIMARY KEY (id, dataset)
    );
    CREATE INDEX ON {table} (dataset);
    CREATE INDEX ON {table} USING gin (payload jsonb_path_ops);
    COMMENT ON TABLE {table} IS '{mark}';
"""
_INDEX_VECTORS = "CREATE INDEX ON {table} USING hnsw (embedding vector_cosine_ops)"
_UPSERT = """
    INSERT INTO {table} (id, dataset, text, payload, embedding)
    VALUES ($1, $2, $3, $4, $5::text::vector)
    ON CONFLICT (id, dataset) DO UPDATE
    SET text = excluded.text, payload = excluded.payload, embedding = excluded.embedding
"""
# The distance to a vector of zeros is NaN.
_SEARCH = """
    SELECT id, dataset, text, payload,
        coalesce(nullif(1 - (embedding <=> $1::text::vector), 'NaN'), 0) AS score
    FROM {table} WHERE {conditions}
"""
_BY_INDEX = "ORDER BY embedding <=> $1::text::vector LIMIT $2"
_EXACTLY = "ORDER BY score DESC LIMIT $2"


class PgVectorStore:
    """Keeps vector memory in PostgreSQL with pgvector 0.8 or later. Needs the `postgres` extra.

    The first write runs `CREATE EXTENSION IF NOT EXISTS vector`, which may need an administrator.
    The DSN is read as by `PostgresCheckpoints`. A search that comes back short is repeated exactly,
    and vectors of over 2,000 dimensions get no index.

    The table's comment is `thena-memory-1`, for the format's version. A row has `id`, `dataset`,
    `text`, `payload` and `embedding`, and its key is the first two.

    Args:
        dsn: As in `postgresql://user:password@host/database`.
        collection: The table's name. It is made on the first write.
    """

    def __init__(self, dsn: str, *, collection: str = "thena_memory") -> None:
        check_name(collection)
        self._pool = Pool(dsn, name="PgVectorStore", error=VectorStoreError)
        self._collection = collection
        self._table = f'"{collection}"'

    def __repr__(self) -> str:
        return f"PgVectorStore(collection={self._collection!r})"

    async def upsert(self, entries: Sequence[Entry]) -> None:
        """Store all of the entries, or none."""
        vector = entries[0].vector
        # Writers that lock rows in one order can't deadlock.
        ordered = sorted(entries, key=lambda entry: (entry.id, entry.dataset))
        async with self._pool.connection() as connection:
            if not await self._exists(connection, vector):
                await self._create(connection, vector)
            async with connection.transaction():
                for start in range(0, len(ordered), _ROWS_A_STATEMENT):
                    rows = map(_row, ordered[start : start + _ROWS_A_STATEMENT])
                    await connection.executemany(_UPSERT.format(table=self._table), rows)

    async def search(self, vector: Sequence[float], selector: Selector, limit: int) -> list[Hit]:
        """The `limit` selected entries that are nearest to `vector`, the nearest first."""
        arguments: list[object] = [_as_text(vector), limit]
        query = _SEARCH.format(table=self._table, conditions=_conditions(selector, arguments))
        async with self._pool.connection() as connection:
            if not await self._exists(connection, vector):
                return []
            async with connection.transaction():
                await connection.execute("SET LOCAL hnsw.iterative_scan = strict_order")
                rows = await connection.fetch(query + _BY_INDEX, *arguments)
            if len(rows) < limit:  # The index can give up before a filter is satisfied.
                rows = await connection.fetch(query + _EXACTLY, *arguments)
        return [Hit(**{**row, "payload": json.loads(row["payload"])}) for row in rows]

    async def delete(self, selector: Selector) -> int:
        """Remove the selected entries, and return how many there were."""
        arguments: list[object] = []
        statement = f"DELETE FROM {self._table} WHERE {_conditions(selector, arguments)}"
        async with self._pool.connection() as connection:
            if not await self._exists(connection):
                return 0
            return int((await connection.execute(statement, *arguments)).removeprefix("DELETE "))

    async def aclose(self) -> None:
        """Close idle connections."""
        await self._pool.aclose()

    async def _exists(self, connection: "Connection", vector: Sequence[float] = ()) -> bool:
        """Whether there is a table yet. One that is not fit for `vector` raises."""
        if found := await connection.fetchrow(_DESCRIBE, self._table):
            check_collection(self._collection, found["mark"], found["size"], vector)
        return bool(found)

    async def _create(self, connection: "Connection", vector: Sequence[float]) -> None:
        script = _CREATE + (_INDEX_VECTORS if len(vector) <= _LARGEST_INDEXED_SIZE else "")
        script = script.format(table=self._table, size=len(vector), mark=MARK)
        async with connection.transaction():
            await connection.execute(_ONE_CREATOR)
            if not await self._exists(connection, vector):
                await connection.execute(script)


def _row(entry: Entry) -> tuple[object, ...]:
    return entry.id, entry.dataset, entry.text, json.dumps(entry.payload), _as_text(entry.vector)


def _as_text(vector: Sequence[float]) -> str:
    return msgspec.json.encode(list(map(float, vector))).decode()


def _conditions(selector: Selector, arguments: list[object]) -> str:
    """The selector as SQL. Its values are added to `arguments`, and never to the SQL."""
    conditions = []
    for condition, value in [
        ("id = ANY(${})", selector.ids),
        ("dataset = ${}", selector.dataset),
        ("payload @> ${}", json.dumps(dict(selector.where)) if selector.where else None),
    ]:
        if value is not None:
            arguments.append(value)
            conditions.append(condition.format(len(arguments)))
    return " AND ".join(conditions) or "TRUE"
