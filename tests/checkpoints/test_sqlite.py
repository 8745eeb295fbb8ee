import asyncio
import sqlite3
import subprocess
import sys
import threading
from contextlib import aclosing, closing
from functools import partial

import pytest

from tests.models import add
from thena import Agent, App, CheckpointError, DefinitionError, loop
from thena.checkpoints import SqliteCheckpoints, sqlite_thread
from thena.testing import Scripted, call

NORMAL, FULL = 1, 2  # Levels of PRAGMA synchronous.


def store_threads():
    return [thread for thread in threading.enumerate() if thread.name == "thena-checkpoints"]


def test_constructing_touches_nothing(tmp_path):
    SqliteCheckpoints(tmp_path / "folder" / "runs.db")

    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("path", ["", ":memory:", "postgresql://ann:secret@127.0.0.1/db", None])
def test_only_the_path_of_a_file_is_accepted(path):
    with pytest.raises(DefinitionError, match="path of a file") as raised:
        SqliteCheckpoints(path)
    assert "secret" not in str(raised.value)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such modes.")
async def test_the_files_are_readable_by_their_owner_only(tmp_path):
    folder = tmp_path / "new folder ?#é"
    async with aclosing(SqliteCheckpoints(folder / "runs.db")) as store:
        await store.create("run", "ann", b"1")
        modes = {file.name: file.stat().st_mode & 0o777 for file in folder.iterdir()}

    assert modes == {"runs.db": 0o600, "runs.db-wal": 0o600, "runs.db-shm": 0o600}


async def test_a_relative_path_does_not_follow_the_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    async with aclosing(SqliteCheckpoints("runs.db")) as store:
        monkeypatch.chdir(tmp_path.parent)
        await store.runs()

    assert (tmp_path / "runs.db").exists()


async def test_a_file_of_another_kind_is_named_and_left_alone(tmp_path):
    notes = tmp_path / "notes.txt"
    notes.write_text("These are my notes.")

    async with aclosing(SqliteCheckpoints(notes)) as store:
        with pytest.raises(CheckpointError, match=r"notes\.txt.*not a database"):
            await store.create("run", "ann", b"1")
    assert notes.read_text() == "These are my notes."


async def test_a_folder_in_place_of_the_file_fails_every_call(tmp_path):
    async with aclosing(SqliteCheckpoints(tmp_path)) as store:
        errors = await asyncio.gather(store.runs(), store.read("run"), return_exceptions=True)

    assert ["unable to open" in str(error) for error in errors] == [True, True]


async def test_the_loop_goes_on_while_the_store_waits_for_a_lock(tmp_path):
    path = tmp_path / "runs.db"
    async with aclosing(SqliteCheckpoints(path)) as store:
        with closing(sqlite3.connect(path)) as other:
            other.executescript("PRAGMA user_version = 7; BEGIN IMMEDIATE")
            creating = asyncio.create_task(store.create("run", "ann", b"1"))
            await asyncio.wait([creating], timeout=0.05)
            assert not creating.done()
            other.commit()
            await creating

            assert other.execute("PRAGMA user_version").fetchone() == (7,)


async def test_closing_ends_the_thread_and_leaves_one_file(tmp_path):
    before = store_threads()
    async with aclosing(SqliteCheckpoints(tmp_path / "runs.db")) as store:
        await store.create("run", "ann", b"1")

    assert set(store_threads()) <= set(before)
    assert [file.name for file in tmp_path.iterdir()] == ["runs.db"]


async def test_an_idle_store_closes_itself_and_opens_again(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite_thread, "_IDLE_SECONDS", 0.001)
    before = store_threads()
    async with aclosing(SqliteCheckpoints(tmp_path / "runs.db")) as store:
        await store.create("run", "ann", b"1")
        for thread in set(store_threads()) - set(before):
            thread.join()

        assert [file.name for file in tmp_path.iterdir()] == ["runs.db"]
        assert await store.read("run") == [b"1"]


@pytest.mark.real
def test_a_process_that_never_closes_its_store_exits_quietly(tmp_path):
    script = (
        "import asyncio; from thena.checkpoints import SqliteCheckpoints as Store;"
        "store = Store('runs.db'); asyncio.run(store.create('run', 'ann', b'1'))"
    )
    command = [sys.executable, "-X", "dev", "-W", "error", "-c", script]

    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert (process.returncode, process.stderr) == (0, "")


@pytest.mark.parametrize(("options", "level"), [({}, FULL), ({"fsync": False}, NORMAL)])
async def test_every_save_is_flushed_by_default(tmp_path, monkeypatch, options, level):
    levels, connect = [], sqlite3.connect

    class Watched(sqlite3.Connection):
        def __exit__(self, *exception):
            levels.extend(self.execute("PRAGMA synchronous").fetchone())
            return super().__exit__(*exception)

    monkeypatch.setattr(sqlite3, "connect", partial(connect, factory=Watched))
    async with aclosing(SqliteCheckpoints(tmp_path / "runs.db", **options)) as store:
        await store.create("run", "ann", b"1")
        for flush in (True, False):
            await store.append("run", "ann", b"2", flush=flush)
        await store.release("run", "ann", "paused")

    assert levels == [level] * 4


async def test_writes_keep_their_order_across_a_close(tmp_path):
    async with aclosing(SqliteCheckpoints(tmp_path / "runs.db")) as store:
        entries = [b"%d" % n for n in range(10)]
        calls = [store.create("run", "ann", b"first")]
        for entry in entries:
            calls += store.aclose(), store.append("run", "ann", entry)
        await asyncio.gather(*calls)

        assert await store.read("run") == [b"first", *entries]


async def test_a_message_flushes_each_of_its_saves_and_none_of_its_locks(tmp_path, monkeypatch):
    commits, connect = [], sqlite3.connect

    class Watched(sqlite3.Connection):
        saved = 0

        def __exit__(self, *exception):
            [(saved,)] = self.execute("SELECT count(*) FROM thena_entries")
            commits.append((saved > self.saved, *self.execute("PRAGMA synchronous").fetchone()))
            self.saved = saved
            return super().__exit__(*exception)

    monkeypatch.setattr(sqlite3, "connect", partial(connect, factory=Watched))
    agent = Agent("a", Scripted("Hi.", call("add", a=1, b=2), "Three."), tools=[add])
    async with App(loop(agent), checkpoints=SqliteCheckpoints(tmp_path / "runs.db")) as app:
        await app.run("Hello.", thread="t")
        commits.clear()
        await app.run("1 + 2?", thread="t")

    lock, save, ending = (False, NORMAL), (True, FULL), (False, FULL)
    assert commits == [lock, save, save, lock, save, save, save, lock, save, lock, ending]
