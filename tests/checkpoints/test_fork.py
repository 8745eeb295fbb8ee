"""A store that was used before a fork, and goes on in both processes."""

import asyncio
import gc
import os
import subprocess
import sys

import pytest

from tests.checkpoints.shop import World, forked, shop
from thena.checkpoints import saved_run

pytestmark = [
    pytest.mark.skipif(not hasattr(os, "fork"), reason="Windows can't fork."),
    pytest.mark.filterwarnings("ignore:This process .* is multi-threaded"),
]


async def test_what_a_child_saves_after_its_parent_closed_the_store_is_kept(store, tmp_path):
    world = World(tmp_path / "effects")

    async def approve(pipe):
        await store.runs()
        pipe.send("open")
        pipe.recv()
        async with shop(store) as app:
            result = await app.resume("order", {paused.pending[0].id: True}, data=world)
            pipe.send(result.status)
            pipe.recv()

    async with shop(store) as app:
        paused = await app.run("refund", run_id="order", data=world)
    await store.runs()
    with forked(approve) as pipe:
        pipe.recv()
        await store.aclose()
        pipe.send("closed")
        assert pipe.recv() == "done"

    assert (await saved_run(store, "order")).status == "done"
    assert world.effects() == ["order refund"]


async def test_writes_under_way_at_a_fork_are_made_once(store):
    async def write_its_own(pipe):
        gc.collect()
        await store.create("child", "bob", b"0")
        await store.aclose()
        pipe.send("written")

    await store.create("parent", "ann", b"0")
    writes = asyncio.gather(*(store.append("parent", "ann", b"1") for _ in range(50)))
    await asyncio.sleep(0)
    with forked(write_its_own) as pipe:
        await writes
        pipe.recv()

    assert await store.read("parent") == [b"0", *[b"1"] * 50]
    assert await store.read("child") == [b"0"]


@pytest.mark.parametrize("from_a_thread", [False, True])
async def test_a_tool_can_fork_a_child_that_runs_on_the_same_store(store, tmp_path, from_a_thread):
    async def run_another(pipe):
        async with shop(store) as app:
            await app.run("ship", run_id="inner", data=World(world.file))
        pipe.send("done")

    def fork_and_wait():
        with forked(run_another) as pipe:
            pipe.recv()

    async def during(name, ctx):
        await asyncio.to_thread(fork_and_wait) if from_a_thread else fork_and_wait()

    world = World(tmp_path / "effects", during)
    async with shop(store) as app:
        result = await app.run("charge", run_id="outer", data=world)

    assert result.text == "charge ok"
    assert world.effects() == ["outer charge", "inner ship"]
    assert {run.run_id for run in await store.runs(status="done")} == {"outer", "inner"}


ONE_LOOP = """
import asyncio, os, sys
from thena.checkpoints import PostgresCheckpoints

store, loop = PostgresCheckpoints(sys.argv[1]), asyncio.new_event_loop()
loop.run_until_complete(store.runs())
name = "parent" if os.fork() else "child"
loop.run_until_complete(store.create(name, name, name.encode()))
for _ in range(100):
    assert loop.run_until_complete(store.read(name)) == [name.encode()]
loop.run_until_complete(store.aclose())
if name == "parent":
    sys.exit(os.wait()[1] != 0)
"""


@pytest.mark.real
def test_a_child_that_keeps_the_event_loop_does_not_share_a_connection(postgres):
    process = subprocess.run([sys.executable, "-c", ONE_LOOP, postgres], timeout=60)

    assert process.returncode == 0
