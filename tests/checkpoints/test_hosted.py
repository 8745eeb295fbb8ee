"""PostgreSQL as hosted databases offer it: behind a pooler, over TLS, and with a long DSN."""

import asyncio
import os
import socket
import traceback
from contextlib import AsyncExitStack, aclosing
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

import pytest

from tests.memory.embedders import WordCounts
from tests.servers.installs import execute
from tests.servers.pgbouncer import SESSIONS, pooler
from tests.servers.postgres import install
from thena import Agent, App, CheckpointError, DefinitionError, loop, tool
from thena.checkpoints import PostgresCheckpoints
from thena.memory import PgVectorStore, VectorMemory
from thena.testing import Scripted, call

pytestmark = pytest.mark.real


@pytest.fixture
async def connect():
    import asyncpg

    async with AsyncExitStack() as stack:

        async def connected(dsn):
            connection = await asyncpg.connect(dsn, statement_cache_size=0)
            stack.push_async_callback(connection.close)
            return connection

        yield connected


@pytest.fixture(scope="module")
def tls_cluster(postgres_cluster):
    """A pooler that demands TLS, and its certificate, which is for 127.0.0.1 alone."""
    with TemporaryDirectory() as folder:
        key, certificate = Path(folder, "key"), Path(folder, "certificate")
        execute(
            *(install() / "openssl", "req", "-x509", "-nodes", "-subj", "/CN=test"),
            *("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-keyout", key),
            *("-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate),
        )
        os.chmod(folder, 0o755)
        key.chmod(0o644)
        settings = f"client_tls_key_file = {key}\nclient_tls_cert_file = {certificate}\n"
        with pooler(postgres_cluster, settings + "client_tls_sslmode = require\n") as dsn:
            yield dsn, certificate


async def runs_in(dsn):
    async with aclosing(PostgresCheckpoints(dsn)) as store:
        return await store.runs()


async def test_many_runs_pause_and_resume_at_once_behind_a_pooler(pooled_postgres):
    @tool(approval=True)
    def pay(order: str) -> str:
        """Pay an order."""
        return f"Paid {order}"

    def reply(request):
        last = request.messages[-1]
        return last.content if last.role == "tool" else call("pay", order=last.content)

    async def approved(order):
        paused = await app.run(order)
        return (await app.resume(paused.run_id, {paused.pending[0].id: True})).text

    clerk = Agent("clerk", Scripted(*[reply] * 40), tools=[pay])
    async with App(loop(clerk), checkpoints=PostgresCheckpoints(pooled_postgres)) as app:
        texts = await asyncio.gather(*(approved(str(n)) for n in range(20)))
    assert texts == [f"Paid {n}" for n in range(20)]


async def test_each_save_is_flushed_and_the_pooled_sessions_are_left_as_they_were(
    postgres, pooled_postgres, connect
):
    direct = await connect(postgres)
    await direct.execute(f"ALTER DATABASE {urlsplit(postgres).path[1:]} SET synchronous_commit=off")
    async with aclosing(PostgresCheckpoints(pooled_postgres)) as store:
        await store.runs()
        await direct.execute("""
            CREATE TABLE seen (setting text);
            CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                INSERT INTO seen SELECT current_setting('synchronous_commit'); RETURN NULL; END $$;
            CREATE CONSTRAINT TRIGGER at_commit AFTER INSERT OR UPDATE OR DELETE ON thena_runs
                INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION note()
        """)
        await asyncio.gather(*(store.create(str(n), "ann", b"1") for n in range(10)))
        await store.append("0", "ann", b"2")
        await store.release("0", "ann", "done")
        await store.delete("0")
    async with VectorMemory(PgVectorStore(pooled_postgres), WordCounts()) as memory:
        await memory.remember("cats", id="cat")
        await memory.recall("cats")

    assert await direct.fetchval("SELECT array_agg(setting) FROM seen") == ["on"] * 13
    for neighbour in [await connect(pooled_postgres) for _ in range(SESSIONS)]:
        await neighbour.execute("BEGIN")  # Holds its session, so the next gets another.
        assert not await neighbour.fetch("""
            SELECT name FROM pg_settings WHERE source = 'session'
                AND name NOT IN ('client_encoding', 'application_name')
            UNION SELECT name FROM pg_prepared_statements
            UNION SELECT locktype FROM pg_locks
                WHERE locktype = 'advisory' AND pid = pg_backend_pid()
        """)


@pytest.mark.parametrize(
    "options",
    [
        "connect_timeout=10&keepalives=1&keepalives_idle=30&tcp_user_timeout=9000",
        "channel_binding=prefer&gssencmode=disable&sslmode=prefer&application_name=a%20shop",
        "pgbouncer=true&connection_limit=1&supa=base-pooler.x&connect_timeout=0",
    ],
)
async def test_the_options_of_other_clients_are_understood(postgres, pooled_postgres, options):
    assert await runs_in(f"{postgres}?{options}") == []
    assert await runs_in(f"{pooled_postgres}?{options}") == []


async def test_connect_timeout_ends_the_wait_for_a_silent_server():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        dsn = f"postgresql://ann@127.0.0.1:{silent.getsockname()[1]}/runs?connect_timeout=1"
        with pytest.raises(CheckpointError, match="TimeoutError"):
            async with asyncio.timeout(20):
                await runs_in(dsn)


@pytest.mark.parametrize(
    "options",
    ["sslmode=require&channel_binding=require", "sslmode=verify-full", "sslrootcert=system"],
)
async def test_a_server_is_verified_by_the_systems_roots(
    tls_cluster, postgres, options, monkeypatch
):
    cluster, certificate = tls_cluster
    dsn = f"{cluster}{urlsplit(postgres).path}?{options}"
    with pytest.raises(CheckpointError, match="certificate verify failed"):
        await runs_in(dsn)

    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    assert await runs_in(dsn) == []


async def test_channel_binding_gives_way_to_a_check_of_the_name_and_says_so(
    tls_cluster, postgres, caplog
):
    cluster, certificate = tls_cluster
    dsn = f"{cluster}{urlsplit(postgres).path}?channel_binding=require&sslrootcert={certificate}"

    assert await runs_in(dsn) == []
    assert "no channel binding" in caplog.text
    with pytest.raises(CheckpointError, match="Hostname mismatch"):
        await runs_in(dsn.replace("127.0.0.1", "localhost"))


@pytest.mark.parametrize("options", ["channel_binding=require", "ssl=true", "sslmode=require"])
async def test_a_dsn_that_needs_tls_never_connects_without_it(postgres, options):
    with pytest.raises(CheckpointError, match="rejected SSL"):
        await runs_in(f"{postgres}?{options}")


@pytest.mark.parametrize(
    "option",
    [
        "gssencmode=require",
        "require_auth=scram-sha-256",
        "channel_binding=yes",
        "connect_timeout=soon",
        "sslcrl=revoked.pem&sslrootcert=system",
    ],
)
def test_an_option_that_cannot_be_honoured_is_refused_by_name(option):
    dsn = f"postgresql://ann:{'hunter2'}@127.0.0.1/runs?{option}"
    with pytest.raises(DefinitionError, match=option.partition("=")[0]) as raised:
        PostgresCheckpoints(dsn)
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))
