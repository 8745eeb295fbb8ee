import asyncio

import pytest

from tests.integrations.temporal.test_questions import serving
from tests.models import Responder
from thena import Agent, Answer, DefinitionError, ThreadBusyError, ask, seq
from thena.checkpoints import saved_thread

pytestmark = pytest.mark.real


def heard(messages):
    return [message.content for message in messages if message.role == "user"]


PARROT = Agent("parrot", Responder(lambda request: " ".join(heard(request.messages))))


async def say(fleet, words, thread="ada"):
    return await fleet.wait(await fleet.submit("desk", words, thread=thread))


async def test_a_thread_goes_on_from_worker_to_worker_and_sees_no_other(fleet):
    async with serving(fleet, PARROT):
        await say(fleet, "one")
        await say(fleet, "secret", thread="bob")
    async with serving(fleet, PARROT):
        assert (await say(fleet, "two")).text == "one two"


@pytest.mark.parametrize("thread", ["", "a" * 257, 7])
async def test_a_bad_id_is_refused_before_anything_is_queued(fleet, thread):
    with pytest.raises(DefinitionError, match="thread"):
        await fleet.submit("desk", "one", thread=thread)


@pytest.mark.parametrize("ending", ["answered", "cancelled"])
async def test_a_paused_run_keeps_its_thread_until_it_ends(fleet, ending):
    async with serving(fleet, seq(PARROT, ask("Good?"))):
        first = await say(fleet, "one")
        with pytest.raises(ThreadBusyError, match="paused") as busy:
            await fleet.submit("desk", "two", thread="ada")
        assert busy.value.run_id == first.run_id

        if ending == "cancelled":
            await fleet.cancel(first.run_id)
        else:
            await fleet.decide(first.run_id, {first.pending[0].id: Answer("Yes.")})
            await fleet.wait(first.run_id)
        later = await say(fleet, "three")

    assert {"one", "two", "three"} & set(heard(later.history)) == {"one", "three"}


async def test_a_run_that_waits_for_its_next_attempt_keeps_its_thread(fleet):
    started = asyncio.Event()

    async def hang_once(ctx):
        if not started.is_set():
            started.set()
            await asyncio.Event().wait()

    async with serving(fleet, seq(hang_once, PARROT)):
        run_id = await fleet.submit("desk", "one", thread="ada")
        await started.wait()
    with pytest.raises(ThreadBusyError, match="under way"):
        await fleet.submit("desk", "two", thread="ada")

    async with serving(fleet, seq(hang_once, PARROT)):
        assert (await fleet.wait(run_id)).text == "one"


async def test_of_twenty_queued_messages_each_is_in_the_thread_or_refused(fleet):
    ids = {await fleet.submit("desk", str(n), thread="ada"): str(n) for n in range(20)}
    async with serving(fleet, PARROT):
        outcomes = await asyncio.gather(*map(fleet.wait, ids), return_exceptions=True)

    refused = [one for one in outcomes if isinstance(one, ThreadBusyError)]
    done = [one.run_id for one in outcomes if one not in refused]
    thread = await saved_thread(fleet.checkpoints, "ada")
    assert done and sorted(thread.run_ids) == sorted(done)
    assert heard(thread.history) == [ids[run_id] for run_id in thread.run_ids]
    assert all(error.run_id in done for error in refused)
