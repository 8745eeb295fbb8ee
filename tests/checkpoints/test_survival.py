"""Real runs on each store, whose owners are killed, frozen or raced."""

import asyncio
from contextlib import ExitStack
from multiprocessing.connection import wait

import pytest

from tests.checkpoints.shop import World, process, shop, spawn
from thena import RunClaimedError
from thena.checkpoints import saved_run
from thena.wording import OUTCOME_UNKNOWN

LEASE = 0.5


@pytest.fixture
def world(tmp_path):
    return World(tmp_path / "effects")


async def lease_runs_out(store):
    while any(run.claimed for run in await store.runs()):
        await asyncio.sleep(0.02)


def outcome_of(new_store, work):
    """What `work(app)` ends in: its result's status, or its error's class."""

    async def main():
        async with shop(new_store(lease_seconds=LEASE)) as app:
            return (await work(app)).status

    try:
        return asyncio.run(main())
    except Exception as error:
        return type(error)


def run_and_hold_in(pipe, new_store, file, prompt, held_tool, freezes=False):
    """Tell the test when the tool is in the middle of its work, and go on only when told to."""

    async def hold(name, ctx):
        if name == held_tool:
            pipe.send(name)
            if freezes:
                pipe.recv()  # It blocks the loop, and so the renewal of the lease.
            else:
                await asyncio.to_thread(pipe.recv)

    data = World(file, hold)
    pipe.send(outcome_of(new_store, lambda app: app.run(prompt, run_id="order", data=data)))


def resume_five_at_once(pipe, new_store, file, decisions, start, finish):
    async def hold(name, ctx):
        await asyncio.to_thread(finish.wait)

    async def resume(app):
        try:
            pipe.send((await app.resume("order", decisions, data=World(file, hold))).status)
        except Exception as error:
            pipe.send(type(error))

    async def main():
        async with shop(new_store()) as app:
            start.wait()
            await asyncio.gather(*(resume(app) for _ in range(5)))

    asyncio.run(main())
    pipe.recv()


def run_ten_at_once(pipe, new_store, file, start):
    async def main():
        async with shop(new_store()) as app:
            start.wait()
            return await app.map(["reserve charge"] * 10, concurrency=10, data=World(file))

    pipe.send([getattr(result, "status", result) for result in asyncio.run(main())])


@pytest.mark.real
@pytest.mark.parametrize(
    ("held_tool", "times", "told"), [("charge", 1, OUTCOME_UNKNOWN), ("lookup", 2, "lookup ok")]
)
async def test_after_a_kill_during_a_tool_only_an_idempotent_one_runs_again(
    new_store, store, world, held_tool, times, told
):
    prompt = f"reserve {held_tool} ship"
    with process(run_and_hold_in, new_store, world.file, prompt, held_tool) as (child, pipe):
        pipe.recv()
        child.kill()
    await lease_runs_out(store)
    assert [run.status for run in await store.runs()] == ["running"]

    async with shop(store) as app:
        result = await app.resume("order", data=world)

    assert (result.status, result.text) == ("done", f"reserve ok | {told} | ship ok")
    assert world.effects() == ["order reserve", *[f"order {held_tool}"] * times, "order ship"]


@pytest.mark.real
async def test_an_owner_keeps_its_lease_through_a_tool_that_outlasts_it(new_store, store, world):
    with process(run_and_hold_in, new_store, world.file, "charge", "charge") as (_, pipe):
        pipe.recv()
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(lease_runs_out(store), LEASE * 3)
        pipe.send("go on")

        assert pipe.recv() == "done"


@pytest.mark.real
async def test_a_frozen_owner_that_wakes_can_neither_write_nor_start_a_tool(
    new_store, store, world
):
    with process(run_and_hold_in, new_store, world.file, "charge ship", "charge", True) as (
        _,
        pipe,
    ):
        pipe.recv()
        await lease_runs_out(store)
        async with shop(store) as app:
            await app.resume("order", data=world)
        entries = await store.read("order")
        pipe.send("go on")

        assert pipe.recv() is RunClaimedError
    assert world.effects() == ["order charge", "order ship"]
    assert await store.read("order") == entries
    assert [run.status for run in await store.runs()] == ["done"]


@pytest.mark.real
async def test_of_twenty_simultaneous_resumes_from_four_processes_one_runs(new_store, store, world):
    async with shop(store) as app:
        paused = await app.run("refund", run_id="order", data=world)
    start, finish = spawn.Barrier(4), spawn.Event()
    arguments = (new_store, world.file, {paused.pending[0].id: True}, start, finish)

    with ExitStack() as stack:
        pipes = [stack.enter_context(process(resume_five_at_once, *arguments))[1] for _ in range(4)]
        losers = [wait(pipes)[0].recv() for _ in range(19)]
        finish.set()
        winner = wait(pipes)[0].recv()

    assert (winner, losers) == ("done", [RunClaimedError] * 19)
    assert world.effects() == ["order refund"]


@pytest.mark.real
async def test_processes_that_all_create_the_store_at_once_lose_no_run(new_store, store, world):
    arguments = (new_store, world.file, spawn.Barrier(4))

    with ExitStack() as stack:
        pipes = [stack.enter_context(process(run_ten_at_once, *arguments))[1] for _ in range(4)]
        assert [pipe.recv() for pipe in pipes] == [["done"] * 10] * 4

    assert len(await store.runs(status="done")) == 40


async def test_a_stored_run_is_read_without_its_graph(store, world):
    async with shop(store) as app:
        paused = await app.run("reserve refund", run_id="order", data=world)
        waiting = await saved_run(store, "order")
        done = await app.resume("order", {paused.pending[0].id: True}, data=world)
    saved = await saved_run(store, "order")

    assert (waiting.status, waiting.pending) == ("paused", paused.pending)
    assert (saved.status, saved.pending, saved.usage) == ("done", [], done.usage)
    assert saved.text == "reserve ok | refund ok"
