"""The tables are stored data: old ones open, newer ones are refused, and others are left alone."""

import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import pytest

from tests.models import said
from thena import CheckpointError, run
from thena.checkpoints import SqliteCheckpoints, StoredRun, saved_run


@pytest.fixture
def execute(new_store):
    """Runs a script on the stores' database, and then a query, whose rows it returns."""
    (location,) = new_store.args

    async def on_sqlite(script, query="SELECT 1"):
        with closing(sqlite3.connect(location)) as connection:
            return connection.executescript(script).execute(query).fetchall()

    async def on_postgres(script, query="SELECT 1"):
        import asyncpg

        connection = await asyncpg.connect(location)
        await connection.execute(script.replace("BLOB", "BYTEA"))
        rows = await connection.fetch(query)
        await connection.close()
        return [tuple(row) for row in rows]

    return on_sqlite if new_store.func is SqliteCheckpoints else on_postgres


async def test_tables_of_version_1_open(store, execute):
    await execute(Path(__file__).with_name("tables_v1.sql").read_text())
    written = datetime(2026, 1, 1, tzinfo=UTC)

    assert await store.runs() == [
        StoredRun(run_id="old", status="paused", claimed=False, updated_at=written)
    ]
    await store.claim("old", "ann")
    await store.append("old", "ann", b"[3]")
    assert await store.read("old") == [b"[1]", b"[2]", b"[3]"]


async def test_tables_of_version_1_gain_threads_and_stay_of_that_version(store, execute):
    await execute(Path(__file__).with_name("tables_v1.sql").read_text())

    for run_id in ("one", "two"):
        result = await run(lambda ctx: None, run_id, run_id=run_id, thread="old", checkpoints=store)

    assert said(result.history) == [("user", "one"), ("user", "two")]
    assert {one.run_id for one in await store.runs()} == {"old", "one", "two"}
    assert await execute("SELECT 1", "SELECT version FROM thena_tables") == [(1,)]


async def test_newer_tables_are_refused_and_left_as_they_are(store, execute):
    await execute("CREATE TABLE thena_tables (version INT); INSERT INTO thena_tables VALUES (2)")

    with pytest.raises(CheckpointError, match=r"version 2.*Upgrade thena"):
        await store.create("run", "ann", b"1")
    assert await execute("SELECT 1", "SELECT version FROM thena_tables") == [(2,)]


async def test_other_tables_are_left_alone(store, execute):
    await execute("CREATE TABLE runs (name TEXT); INSERT INTO runs VALUES ('mine')")

    await store.create("run", "ann", b"1")

    assert await execute("SELECT 1", "SELECT * FROM runs") == [("mine",)]


async def test_an_entry_that_cannot_be_stored_changes_nothing(store, execute):
    await store.create("run", "ann", b"1")
    await execute("CREATE UNIQUE INDEX refuses_a_repeat ON thena_entries (entry)")

    with pytest.raises(CheckpointError, match=r"(?i)unique"):
        await store.append("run", "ann", b"1")
    assert await execute("SELECT 1", "SELECT entry_count FROM thena_runs") == [(1,)]


@pytest.mark.parametrize("kept", [0, 1])
async def test_a_run_that_lost_its_last_entries_is_refused_and_left_unclaimed(store, execute, kept):
    await store.create("run", "ann", b"1")
    await store.append("run", "ann", b"2")
    await store.release("run", "ann", "failed")
    await execute(f"DELETE FROM thena_entries WHERE number > {kept}")

    with pytest.raises(CheckpointError, match=f"damaged.* {kept} of its 2 entries"):
        await store.claim("run", "bob")
    await store.delete("run")


@pytest.mark.parametrize("edit", ["replace(entry, 'Go.', 'No.')", "5"])
async def test_an_entry_that_an_editor_left_as_no_blob_is_damaged(tmp_path, edit):
    store = SqliteCheckpoints(tmp_path / "runs.db", fsync=False)
    await run(lambda ctx: "Done.", "Go.", checkpoints=store, run_id="run")
    with closing(sqlite3.connect(tmp_path / "runs.db")) as connection:
        connection.executescript(f"UPDATE thena_entries SET entry = {edit}")

    with pytest.raises(CheckpointError, match="'run' is damaged"):
        await saved_run(store, "run")
    await store.aclose()
