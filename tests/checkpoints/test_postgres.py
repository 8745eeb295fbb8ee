import asyncio
import gc
import socket
import sys
import traceback
from contextlib import aclosing
from urllib.parse import urlsplit

import pytest

from thena import CheckpointError, DefinitionError, MissingExtraError
from thena.checkpoints import PostgresCheckpoints

OTHER_SESSIONS = "FROM pg_stat_activity WHERE datname = $1 AND backend_type = 'client backend'"


@pytest.fixture
async def administrator(postgres_cluster):
    import asyncpg

    connection = await asyncpg.connect(postgres_cluster, database="postgres")
    yield connection
    await connection.close()


@pytest.fixture
def database(postgres):
    return urlsplit(postgres).path.lstrip("/")


@pytest.fixture
def closed_port():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield bound.getsockname()[1]


def test_a_missing_driver_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "asyncpg", None)

    with pytest.raises(MissingExtraError, match=r"\[postgres\]"):
        PostgresCheckpoints("postgresql://127.0.0.1/runs")


@pytest.mark.real
@pytest.mark.parametrize("dsn", ["runs.db", "host=127.0.0.1 password=hunter2", None])
def test_only_a_dsn_is_accepted(dsn):
    with pytest.raises(DefinitionError, match="postgresql://") as raised:
        PostgresCheckpoints(dsn)
    assert "hunter2" not in str(raised.value)


@pytest.mark.real
@pytest.mark.parametrize(
    ("dsn", "cause"),
    [
        ("postgresql://ann:hunter2@127.0.0.1:{port}/runs", "ConnectionRefusedError"),
        ("postgresql://127.0.0.1:{port}/runs?user=ann&password=hunter2", "ConnectionRefusedError"),
        ("postgresql://ann:hunter2/x@127.0.0.1:{port}/runs", "percent-encode"),
        ("postgresql://127.0.0.1:{port}/runs?password=x&hunter2", "percent-encode"),
    ],
)
async def test_a_failure_names_its_cause_and_never_the_password(dsn, cause, closed_port):
    store = PostgresCheckpoints(dsn.format(port=closed_port))

    with pytest.raises(CheckpointError, match=cause) as raised:
        await store.runs()
    assert "hunter2" not in "".join(traceback.format_exception(raised.value)) + repr(store)


@pytest.mark.real
async def test_a_store_waits_out_a_server_that_drops_and_refuses_it(
    postgres, administrator, database
):
    async with aclosing(PostgresCheckpoints(postgres)) as store:
        await asyncio.gather(store.create("run", "ann", b"1"), store.runs(), store.runs())
        await administrator.execute(f"ALTER DATABASE {database} ALLOW_CONNECTIONS false")
        await administrator.execute(f"SELECT pg_terminate_backend(pid) {OTHER_SESSIONS}", database)

        appending = asyncio.create_task(store.append("run", "ann", b"2"))
        await asyncio.wait([appending], timeout=0.3)
        assert not appending.done()
        await administrator.execute(f"ALTER DATABASE {database} ALLOW_CONNECTIONS true")
        await appending

        assert await store.read("run") == [b"1", b"2"]


@pytest.mark.real
async def test_a_store_opens_at_most_eight_connections(postgres, administrator, database):
    async with aclosing(PostgresCheckpoints(postgres)) as store:
        await asyncio.gather(*(store.create(str(n), "ann", b"1") for n in range(100)))

        assert await administrator.fetchval(f"SELECT count(*) {OTHER_SESSIONS}", database) == 8


@pytest.mark.real
@pytest.mark.parametrize(("setting", "used"), [("off", "on"), ("remote_apply", "remote_apply")])
async def test_a_save_is_flushed_even_if_the_database_would_not(postgres, setting, used):
    import asyncpg

    async with aclosing(PostgresCheckpoints(f"{postgres}?synchronous_commit={setting}")) as store:
        await store.runs()
        observer = await asyncpg.connect(postgres)
        await observer.execute(
            "ALTER TABLE thena_runs ADD seen text DEFAULT current_setting('synchronous_commit')"
        )
        await store.create("run", "ann", b"1")
        seen = await observer.fetchval("SELECT seen FROM thena_runs")
        await observer.close()

    assert seen == used


@pytest.mark.real
def test_the_end_of_a_loop_closes_its_connections(postgres, recwarn):
    asyncio.run(PostgresCheckpoints(postgres).create("run", "ann", b"1"))
    gc.collect()

    assert list(recwarn) == []
