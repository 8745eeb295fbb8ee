"""Threads on each real store, whose senders race, die, or come after a deploy."""

import asyncio
import os
import signal
from contextlib import ExitStack, suppress
from itertools import count
from multiprocessing.connection import wait

import pytest

from tests.checkpoints.shop import TOOLS, World, forked, process, spawn
from tests.models import Responder, add, assert_paired, calls_then_answers
from thena import (
    Agent,
    Answer,
    App,
    CheckpointError,
    RunClaimedError,
    ThreadBusyError,
    as_tool,
    ask,
    loop,
    parallel,
    seq,
    tool,
)
from thena.checkpoints import delete_thread, saved_thread
from thena.testing import call
from thena.wording import NOT_RUN, OUTCOME_UNKNOWN

LEASE = 0.3


@pytest.fixture
def world(tmp_path):
    return World(tmp_path / "effects")


def obey(request):
    """Calls the tool that the newest message starts with, and answers with the history's size."""
    last = request.messages[-1]
    return [call(last.content.split()[0])] if last.role == "user" else str(len(request.messages))


def desk(store):
    return App(loop(Agent("clerk", Responder(obey), tools=TOOLS)), checkpoints=store)


async def send_until_taken(app, prompt, **options):
    while True:
        try:
            return await app.run(prompt, thread="t", **options)
        except ThreadBusyError:
            await asyncio.sleep(0.02)


def send_five_at_once(pipe, new_store, file, sender, start, finish):
    """With no `finish` to hold the winner up, each message is sent until it is taken."""

    async def hold(name, ctx):
        await asyncio.to_thread(finish.wait)

    async def send(app, run_id):
        options = {"run_id": run_id, "data": World(file, hold if finish else None)}
        try:
            if finish:
                await app.run(f"charge {run_id}", thread="t", **options)
            else:
                await send_until_taken(app, f"charge {run_id}", **options)
            pipe.send(("done", run_id))
        except ThreadBusyError as busy:
            pipe.send(("busy", busy.run_id))

    async def main():
        async with desk(new_store()) as app:
            start.wait()
            await asyncio.gather(*(send(app, f"{sender}-{n}") for n in range(5)))

    asyncio.run(main())
    pipe.recv()


def four_senders(stack, new_store, world, start, finish):
    senders = [process(send_five_at_once, new_store, world.file, n, start, finish) for n in "abcd"]
    return [stack.enter_context(sender)[1] for sender in senders]


@pytest.mark.real
async def test_of_twenty_messages_at_once_one_runs_and_the_others_are_told_which(
    new_store, store, world
):
    start, finish = spawn.Barrier(4), spawn.Event()
    with ExitStack() as stack:
        pipes = four_senders(stack, new_store, world, start, finish)
        losers = [wait(pipes)[0].recv() for _ in range(19)]
        finish.set()
        outcome, winner = wait(pipes)[0].recv()

    assert (outcome, losers) == ("done", [("busy", winner)] * 19)
    assert [run.run_id for run in await store.runs()] == [winner]
    assert world.effects() == [f"{winner} charge"]


@pytest.mark.real
async def test_twenty_messages_that_are_sent_until_taken_make_one_line(new_store, store, world):
    start = spawn.Barrier(4)
    with ExitStack() as stack:
        pipes = four_senders(stack, new_store, world, start, None)
        sent = {wait(pipes)[0].recv()[1] for _ in range(20)}
    thread = await saved_thread(store, "t")

    assert (len(sent), set(thread.run_ids)) == (20, sent)
    assert [m.content for m in thread.history[::4]] == [f"charge {id}" for id in thread.run_ids]
    assert [int(m.content) for m in thread.history[3::4]] == list(range(3, 80, 4))
    assert world.effects() == [f"{id} charge" for id in thread.run_ids]


def killed_at(point, store, world):
    """Work for a fork that sends a message, and is killed at its nth write or in its tool."""
    points = count()

    async def reach(*_):
        if next(points) == point:
            os.kill(os.getpid(), signal.SIGKILL)

    def mortal(write):
        async def written(*arguments, **options):
            await reach()
            return await write(*arguments, **options)

        return written

    async def work(pipe):
        for name in ("create", "claim", "append", "renew", "release"):
            setattr(store, name, mortal(getattr(store, name)))
        async with desk(store) as app:
            await app.run("charge", thread="t", run_id="killed", data=World(world.file, reach))
        pipe.send("survived")

    return work


@pytest.mark.real
@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
async def test_after_a_kill_at_any_point_the_thread_is_usable_and_no_tool_ran_twice(
    new_store, store, world
):
    outcomes = set()
    async with desk(store) as app:
        for point in count():
            await delete_thread(store, "t")
            await app.run("reserve", thread="t", data=world)
            world.file.unlink()
            with forked(killed_at(point, new_store(lease_seconds=LEASE), world)) as pipe:
                try:
                    pipe.recv()
                    break
                except EOFError:
                    pass
            history = (await send_until_taken(app, "ship", data=world)).history
            while any(run.claimed for run in await store.runs()):
                await asyncio.sleep(0.02)

            assert_paired(history)
            assert (await saved_thread(store, "t")).history == history
            first, *told, last = [m.content for m in history if m.role == "tool"]
            assert (first, last) == ("reserve ok", "ship ok")
            outcomes.add((world.effects().count("killed charge"), *told))

    assert outcomes - {(0, NOT_RUN)} == {(0,), (1, OUTCOME_UNKNOWN), (1, "charge ok")}


@tool(external=True)
def ask_user(question: str) -> str:
    """Ask the user."""


def two_questions(*added):
    question = call("ask_user", question="Which order?")
    model = Responder(lambda r: r.messages[-1].content if len(r.messages) > 1 else [question])
    aide = as_tool(loop(Agent("aide", model, tools=[*added, ask_user])), "aide", "Helps.")
    boss = Agent("boss", calls_then_answers(call("aide", prompt="Go")), tools=[*added, aide])
    return seq(parallel(loop(boss), ask("Publish?", output=bool)), lambda ctx: ctx.outputs)


def answer_after_a_deploy(pipe, new_store):
    async def main():
        async with App(two_questions(add), checkpoints=new_store()) as app:
            thread = await saved_thread(app.checkpoints, "t")
            values = {"ask": True, "ask_user": "Order 1042"}
            answers = {call.id: Answer(values[call.name]) for call in thread.pending}
            return (await app.resume(thread.run_ids[-1], answers)).output

    pipe.send(asyncio.run(main()))


@pytest.mark.real
async def test_two_questions_are_answered_from_another_process_after_a_deploy(new_store, store):
    async with App(two_questions(), checkpoints=store) as app:
        paused = await app.run("Help", thread="t")
    with process(answer_after_a_deploy, new_store) as (_, pipe):
        assert pipe.recv() == ["done", True]
    thread = await saved_thread(store, "t")

    assert [c.arguments["question"] for c in paused.pending] == ["Which order?", "Publish?"]
    assert [m.content for m in thread.history] == ["Help", "", "Order 1042", "done"]
    assert (thread.pending, thread.run_ids) == ([], [paused.run_id])


async def crash_in_a_tool(app, world):
    """Leave the run `crashed` as its killed owner would, with a lease that has run out."""
    store, append, release = app.checkpoints, app.checkpoints.append, app.checkpoints.release

    async def down(*arguments, **options):
        raise CheckpointError("The process is dead.")

    async def dying(run_id, owner, entry, **options):
        await append(run_id, owner, entry, **options)
        if b"charge ok" in entry:
            await release(run_id, owner, None)
            store.append = store.claim = store.release = down

    store.append = dying
    with pytest.raises(CheckpointError):
        await app.run("charge", thread="t", run_id="crashed", data=world)
    del store.append, store.claim, store.release


@pytest.mark.parametrize("listed", [None, "cancelled"], ids=["running", "cancelled by a fleet"])
async def test_a_thread_keeps_the_work_of_a_crashed_run_that_is_deleted(store, world, listed):
    async with desk(store) as app:
        await app.run("reserve", thread="t", data=world)
        await crash_in_a_tool(app, world)
        await store.claim("crashed", "a cleanup")
        with pytest.raises(RunClaimedError):
            await store.delete("crashed")
        await store.release("crashed", "a cleanup", listed)
        before = await saved_thread(store, "t")
        await store.delete("crashed")

        assert await saved_thread(store, "t") == before
        history = (await app.run("ship", thread="t", data=world)).history
    told = [message.content for message in history if message.role == "tool"]
    assert told == ["reserve ok", "charge ok", "ship ok"]
    assert "crashed" not in [run.run_id for run in await store.runs()]


async def test_a_message_waits_while_a_cleanup_holds_the_last_run(store, world):
    claim, sent, has_tried = store.claim, [], asyncio.Event()

    async def claim_and_send(run_id, owner):
        try:
            entries = await claim(run_id, owner)
        except RunClaimedError:
            has_tried.set()
            raise
        if run_id == "crashed" and not sent:
            sent.append(app.start("ship", thread="t", data=world))
            await has_tried.wait()
        return entries

    async with desk(store) as app:
        await crash_in_a_tool(app, world)
        store.claim = claim_and_send
        with suppress(RunClaimedError):  # The message holds the run for a moment too.
            await store.delete("crashed")
        history = (await sent[0]).history
    assert [one.content for one in history if one.role == "tool"] == ["charge ok", "ship ok"]


async def test_a_crashed_run_that_is_damaged_can_be_deleted(store, world):
    async with desk(store) as app:
        await crash_in_a_tool(app, world)
        await store.claim("crashed", "a vandal")
        await store.append("crashed", "a vandal", b"{}")
        await store.release("crashed", "a vandal", None)
        await store.create("torn", "a vandal", b'{"thread":"t"}')
        await store.release("torn", "a vandal", None)
        for run_id in ("crashed", "torn"):
            await store.delete(run_id)
        assert (await app.run("ship", thread="t", data=world)).status == "done"


async def test_a_thread_is_deleted_with_its_crashed_run(store, world):
    async with desk(store) as app:
        await crash_in_a_tool(app, world)
        await delete_thread(store, "t")
    assert (await store.runs(), (await saved_thread(store, "t")).history) == ([], [])
