import asyncio
from pathlib import Path

import pytest

from tests.memory.embedders import Fixed, Scattered, WordCounts
from thena import VectorStoreError
from thena.memory import PgVectorStore, VectorMemory

pytestmark = pytest.mark.real

VERSION_1 = Path(__file__).with_name("postgres_version_1.sql").read_text("utf-8")


@pytest.fixture
async def sql(postgres):
    import asyncpg

    connection = await asyncpg.connect(postgres)
    yield connection
    await connection.close()


@pytest.fixture(params=["postgres", "pooled_postgres"])
def dsn(request):
    return request.getfixturevalue(request.param)


async def test_a_table_of_version_1_can_be_searched_and_updated(dsn, sql):
    await sql.execute(VERSION_1)
    async with VectorMemory(PgVectorStore(dsn), Fixed([0, 0, 1])) as other:
        with pytest.raises(VectorStoreError, match="another embedder"):
            await other.recall("cats", dataset="pets")
    async with VectorMemory(PgVectorStore(dsn), Fixed([1, 0, 0])) as memory:
        [hit] = await memory.recall("cats", dataset="pets", where={"legs": 4, "née": "Zoë"})
        assert (hit.id, hit.text, hit.score) == ("cat", "Cats purr.", 1)
        await memory.remember("Cats nap.", dataset="pets", id="cat")
    assert await sql.fetchval("SELECT text FROM thena_memory WHERE id = 'cat'") == "Cats nap."


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (VERSION_1.replace("thena-memory-1", "thena-memory-2"), "version 2.*Upgrade thena"),
        ("CREATE TABLE thena_memory (dataset text)", "thena did not make it"),
    ],
    ids=["newer", "foreign"],
)
async def test_a_newer_or_foreign_table_is_left_alone(dsn, sql, script, message):
    await sql.execute(script)
    async with VectorMemory(PgVectorStore(dsn), Fixed([1, 0, 0])) as memory:
        with pytest.raises(VectorStoreError, match=message):
            await memory.remember("cats")
        with pytest.raises(VectorStoreError, match=message):
            await memory.forget(dataset="pets")


async def test_a_search_is_full_even_when_the_index_gives_up(dsn, sql):
    for setting in ("enable_sort = off", "hnsw.max_scan_tuples = 10"):
        await sql.execute(f"ALTER DATABASE {dsn.rpartition('/')[2]} SET {setting}")
    async with VectorMemory(PgVectorStore(dsn), Scattered()) as memory:
        payloads = [{"rare": n % 100} for n in range(1000)]
        await memory.remember_many(map(str, range(1000)), payloads=payloads)
    async with VectorMemory(PgVectorStore(dsn), Scattered()) as memory:
        assert len(await memory.recall("query", limit=10, where={"rare": 7})) == 10


async def test_a_write_that_fails_halfway_stores_nothing(dsn, sql):
    async with VectorMemory(PgVectorStore(dsn), WordCounts()) as memory:
        await memory.remember("first")
        await sql.execute("ALTER TABLE thena_memory ADD CHECK (id <> '999')")
        with pytest.raises(VectorStoreError):
            await memory.remember_many(["text"] * 300, ids=map(str, range(700, 1000)))
        assert [hit.text for hit in await memory.recall("text")] == ["first"]


async def test_stores_that_write_the_same_ids_at_once_all_succeed(dsn, sql):
    async def write(ids):
        async with VectorMemory(PgVectorStore(dsn), WordCounts()) as memory:
            await memory.remember_many(ids, ids=ids)

    ids = [str(n) for n in range(300)]
    await asyncio.gather(*(write(ids[::step]) for step in (1, -1, 1, -1)))
    assert await sql.fetchval("SELECT count(*) FROM thena_memory") == 300


async def test_a_wrong_password_is_an_error_that_does_not_show_it(dsn):
    wrong = dsn.replace("thena:", "thena:s3cret")
    async with VectorMemory(PgVectorStore(wrong), WordCounts()) as memory:
        with pytest.raises(VectorStoreError, match="authentication failed") as refusal:
            await memory.recall("cats")
    assert "s3cret" not in f"{refusal.value} {memory}"
