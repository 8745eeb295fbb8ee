import asyncio
import importlib
import sys
from contextlib import asynccontextmanager
from dataclasses import replace

import pytest

from tests.checkpoints.shop import shop
from thena import (
    Agent,
    App,
    Budget,
    CheckpointError,
    ContextOverflowError,
    DefinitionError,
    FatalToolError,
    MissingExtraError,
    ProviderError,
    RunClaimedError,
    ThenaError,
)
from thena.testing import Scripted
from thena.wording import OUTCOME_UNKNOWN

real = pytest.mark.real


@asynccontextmanager
async def working(fleet, world=None, app=None, **options):
    """A worker that serves the shop, or another app under its name."""
    options.setdefault("data", lambda _: world)
    async with app or shop(fleet.checkpoints) as app, fleet.worker({"shop": app}, **options):
        yield


def answering(fleet, *replies):
    return App(Agent("clerk", Scripted(*replies)), checkpoints=fleet.checkpoints)


def hanging_in(world, tool_name):
    """A world in which that tool never returns, and the event of its start."""
    started = asyncio.Event()

    async def during(name, ctx):
        if name == tool_name:
            started.set()
            await asyncio.Event().wait()

    return replace(world, during=during), started


async def listed(fleet):
    return [(run.status, run.claimed) for run in await fleet.checkpoints.runs()]


async def stored_by_temporal(fleet, run_id):
    history = await fleet.client.get_workflow_handle(f"thena:{run_id}").fetch_history()
    return b"".join(event.SerializeToString() for event in history.events)


def test_a_missing_sdk_names_the_extra(monkeypatch):
    for name in [name for name in sys.modules if "temporal" in name]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "temporalio", None)

    with pytest.raises(MissingExtraError, match=r"\[temporal\]"):
        importlib.import_module("thena.integrations.temporal")


@real
async def test_a_run_waits_in_the_queue_until_there_is_a_worker(fleet, world):
    run_id = await fleet.submit("shop", "reserve ship")
    assert await fleet.pending(run_id) == []

    async with working(fleet, world):
        run = await fleet.wait(run_id)

    assert (run.status, run.text, run.usage.tool_calls) == ("done", "reserve ok | ship ok", 2)


@real
async def test_calls_are_decided_one_by_one_and_a_denial_reaches_the_model(fleet, world):
    async with working(fleet, world):
        run_id = await fleet.submit("shop", "refund+erase")
        refund, erase = (await fleet.wait(run_id)).pending
    assert await fleet.pending(run_id) == [refund, erase]  # With no worker up.

    async with working(fleet, world):
        await fleet.decide(run_id, {refund.id: True})
        assert (await fleet.wait(run_id)).pending == [erase]
        await fleet.decide(run_id, {erase.id: "It is evidence."})
        run = await fleet.wait(run_id)

    assert run.status == "done"
    assert "It is evidence." in run.text
    assert world.effects() == [f"{run_id} refund"]


@real
async def test_a_decision_that_comes_while_the_run_works_is_kept(fleet, world):
    refunding, go_on = asyncio.Event(), asyncio.Event()

    async def during(name, ctx):
        refunding.set()
        await go_on.wait()

    async with working(fleet, replace(world, during=during)):
        run_id = await fleet.submit("shop", "refund+erase")
        refund, erase = (await fleet.wait(run_id)).pending
        await fleet.decide(run_id, {refund.id: True})
        await refunding.wait()
        await fleet.decide(run_id, {erase.id: True})
        go_on.set()

        assert (await fleet.wait(run_id)).text == "refund ok | erase ok"


@real
async def test_of_simultaneous_decisions_one_counts_and_the_others_are_told(fleet, world):
    async with working(fleet, world):
        run_id = await fleet.submit("shop", "refund")
        [call] = (await fleet.wait(run_id)).pending
        decisions = [fleet.decide(run_id, {call.id: f"No from {n}."}) for n in range(5)]
        outcomes = await asyncio.gather(*decisions, return_exceptions=True)
        run = await fleet.wait(run_id)

    assert sum(isinstance(outcome, CheckpointError) for outcome in outcomes) == 4
    assert f"No from {outcomes.index(None)}." in run.text


@real
async def test_a_decision_for_no_pending_call_changes_nothing(fleet, world):
    async with working(fleet, world):
        run_id = await fleet.submit("shop", "refund")
        [call] = (await fleet.wait(run_id)).pending

        with pytest.raises(CheckpointError, match=f"no pending call 'typo'.*{call.id}"):
            await fleet.decide(run_id, {call.id: True, "typo": True})
        assert (await fleet.wait(run_id)).pending == [call]


@real
async def test_an_id_that_is_queued_or_stored_is_refused(fleet, world):
    queued = await fleet.submit("shop", "ship")
    async with shop(fleet.checkpoints) as app:
        stored = (await app.run("ship", data=world)).run_id

    for run_id in (queued, stored):
        with pytest.raises(CheckpointError, match="already exists"):
            await fleet.submit("shop", "ship", run_id=run_id)


@real
async def test_every_method_names_an_unknown_run(fleet):
    for method in (fleet.wait, fleet.pending, fleet.cancel, lambda id: fleet.decide(id, {})):
        with pytest.raises(CheckpointError, match="no run 'nobody'"):
            await method("nobody")


@real
async def test_mistakes_are_refused_before_anything_is_queued(fleet):
    with pytest.raises(DefinitionError, match=r"checkpoints=fleet\.checkpoints"):
        fleet.worker({"shop": App(Agent("clerk", Scripted()))})
    with pytest.raises(DefinitionError, match="by name"):
        fleet.worker([shop(fleet.checkpoints)])
    with pytest.raises(DefinitionError, match=r"Client\.connect"):
        replace(fleet, client="127.0.0.1:7233")
    with pytest.raises(DefinitionError, match="all strings"):
        await fleet.submit("shop", "ship", labels={"tenant": 7})
    with pytest.raises(DefinitionError, match="limit is 256,000"):
        await fleet.submit("shop", "ship " * 60_000)
    with pytest.raises(DefinitionError, match="run_id"):
        await fleet.submit("shop", "ship", run_id="a/b")


@real
async def test_data_is_built_on_the_worker_and_results_bypass_temporal(fleet):
    async def key_of(submission):
        return f"the-key-of-{submission.labels['tenant']}"

    app = App(lambda ctx: ctx.data * 200_000, checkpoints=fleet.checkpoints)
    async with working(fleet, app=app, data=key_of):
        run = await fleet.wait(await fleet.submit("shop", "Go.", labels={"tenant": "acme"}))

    assert run.output == "the-key-of-acme" * 200_000
    assert b"the-key" not in await stored_by_temporal(fleet, run.run_id)


@real
async def test_the_workers_budget_ends_a_run(fleet, world):
    async with working(fleet, world, budget=Budget(max_tool_calls=1)):
        run = await fleet.wait(await fleet.submit("shop", "reserve ship"))

    assert (run.status, world.effects()) == ("over_budget", [f"{run.run_id} reserve"])


@real
@pytest.mark.parametrize(
    "error",
    [
        ProviderError("Busy.", status=503),
        ProviderError("Overloaded in mid-body.", status=200, transient=True),
        ConnectionResetError(),
    ],
)
async def test_a_failure_that_may_pass_is_retried(fleet, error):
    async with working(fleet, app=answering(fleet, error, "Here I am.")):
        run = await fleet.wait(await fleet.submit("shop", "Hello."))

    assert run.text == "Here I am."


@real
@pytest.mark.parametrize(
    ("error", "attempts"),
    [
        (ProviderError("Wrong key.", status=401), 20),
        (ProviderError("The quota is spent.", status=429, transient=False), 20),
        (ContextOverflowError("Too long."), 20),
        (ProviderError("Busy.", status=503), 1),
    ],
)
async def test_a_lasting_failure_or_the_last_attempt_fails_the_run(fleet, error, attempts):
    fleet = replace(fleet, attempts=attempts)
    async with working(fleet, app=answering(fleet, error, "Here I am.")):
        with pytest.raises(ThenaError, match=f"failed with {type(error).__name__}: {error}"):
            await fleet.wait(await fleet.submit("shop", "Hello."))

    assert await listed(fleet) == [("failed", False)]


@real
async def test_an_unknown_app_fails_the_run_and_names_the_known_ones(fleet):
    async with working(fleet):
        with pytest.raises(ThenaError, match=r"no app 'shoe'.*shop"):
            await fleet.wait(await fleet.submit("shoe", "ship"))


@real
async def test_the_cause_of_a_fatal_error_reaches_neither_temporal_nor_a_log(fleet, world, caplog):
    async def during(name, ctx):
        raise FatalToolError("The bank is closed.") from ValueError("hunter2")

    async with working(fleet, replace(world, during=during)):
        run_id = await fleet.submit("shop", "charge ship")
        with pytest.raises(ThenaError, match="FatalToolError: The bank is closed"):
            await fleet.wait(run_id)

    assert b"hunter2" not in await stored_by_temporal(fleet, run_id)
    assert "hunter2" not in caplog.text
    assert world.effects() == [f"{run_id} charge"]


@real
@pytest.mark.parametrize("kind", [FatalToolError, KeyError])
async def test_an_error_is_masked_by_the_rules_of_its_app(fleet, caplog, kind):
    def redact(text):
        return text.replace("hunter2", "[hidden]")

    def log_in(ctx):
        raise kind(f"{ctx.data} was refused.")

    app = App(log_in, checkpoints=fleet.checkpoints, redact=redact)
    async with working(fleet, "hunter2", app):
        run_id = await fleet.submit("shop", "ship")
        with pytest.raises(ThenaError, match=kind.__name__):
            await fleet.wait(run_id)

    told = await stored_by_temporal(fleet, run_id) + caplog.text.encode()
    assert b"[hidden] was refused." in told and b"hunter2" not in told


@real
async def test_the_words_of_your_own_exception_stay_on_the_worker(fleet, caplog):
    async with working(fleet, data=lambda submission: {}["vault-path"]):
        run_id = await fleet.submit("shop", "ship")
        with pytest.raises(ThenaError, match="failed with KeyError"):
            await fleet.wait(run_id)

    assert b"vault-path" not in await stored_by_temporal(fleet, run_id)
    assert "vault-path" in caplog.text


@real
async def test_cancelling_stops_a_run_in_the_middle_of_a_tool(fleet, world):
    hanging, started = hanging_in(world, "charge")
    async with working(fleet, hanging):
        run_id = await fleet.submit("shop", "charge ship")
        await started.wait()
        await fleet.cancel(run_id)
        assert await listed(fleet) == [("cancelled", False)]

    with pytest.raises(ThenaError, match="was cancelled"):
        await fleet.wait(run_id)
    assert world.effects() == [f"{run_id} charge"]


@real
async def test_cancelling_also_waits_for_a_run_that_the_store_has_yet_to_see(fleet):
    building, abandoned = asyncio.Event(), asyncio.Event()

    async def slow_data(submission):
        building.set()
        try:
            await asyncio.Event().wait()
        finally:
            abandoned.set()

    async with working(fleet, data=slow_data):
        run_id = await fleet.submit("shop", "ship")
        await building.wait()
        await fleet.cancel(run_id)

        assert abandoned.is_set()


@real
async def test_a_cancelled_run_no_longer_waits_for_approval(fleet, world):
    async with working(fleet, world):
        run_id = await fleet.submit("shop", "refund")
        await fleet.wait(run_id)
        await fleet.cancel(run_id)
        with pytest.raises(ThenaError, match="was cancelled"):
            await fleet.wait(run_id)

    assert await fleet.pending(run_id) == []
    assert await listed(fleet) == [("cancelled", False)]


@real
async def test_a_run_that_is_cancelled_in_the_queue_never_starts(fleet, world):
    run_id = await fleet.submit("shop", "ship")
    await fleet.client.get_workflow_handle(f"thena:{run_id}").cancel()  # As Temporal's UI does.

    async with working(fleet, world):
        with pytest.raises(ThenaError, match="was cancelled"):
            await fleet.wait(run_id)
    assert (await listed(fleet), world.effects()) == ([], [])


@real
async def test_the_next_worker_continues_a_run_whose_decision_is_used_up(fleet, world):
    hanging, started = hanging_in(world, "refund")
    async with working(fleet, hanging):
        run_id = await fleet.submit("shop", "refund ship")
        [call] = (await fleet.wait(run_id)).pending
        await fleet.decide(run_id, {call.id: True})
        await started.wait()

    async with working(fleet, world):
        assert (await fleet.wait(run_id)).text == f"{OUTCOME_UNKNOWN} | ship ok"
    assert world.effects() == [f"{run_id} refund", f"{run_id} ship"]


async def die_before_telling_anyone(fleet, run_id, prompt, world):
    """Do a queued run's work, and leave it as a worker would that died after its last save."""
    async with shop(fleet.checkpoints) as app:
        await asyncio.gather(app.run(prompt, run_id=run_id, data=world), return_exceptions=True)
    await fleet.checkpoints.claim(run_id, "dead")
    await fleet.checkpoints.release(run_id, "dead", "running")
    await fleet.checkpoints.claim(run_id, "dead")
    with pytest.raises(RunClaimedError):
        await fleet.checkpoints.claim(run_id, "next")


@real
@pytest.mark.parametrize(("prompt", "status"), [("ship", "done"), ("ship refund", "paused")])
async def test_a_retry_finds_the_work_done_and_repeats_none(fleet, world, prompt, status):
    run_id = await fleet.submit("shop", prompt)
    await die_before_telling_anyone(fleet, run_id, prompt, world)

    async with working(fleet, world):
        assert (await fleet.wait(run_id)).status == status
    assert await listed(fleet) == [(status, False)]
    assert world.effects() == [f"{run_id} ship"]


@real
async def test_a_retry_does_not_go_on_past_a_fatal_error(fleet, world):
    async def during(name, ctx):
        raise FatalToolError("Fraud.")

    run_id = await fleet.submit("shop", "charge ship")
    await die_before_telling_anyone(fleet, run_id, "charge ship", replace(world, during=during))

    async with working(fleet, world):
        with pytest.raises(ThenaError, match="FatalToolError"):
            await fleet.wait(run_id)
    assert await listed(fleet) == [("failed", False)]
    assert world.effects() == [f"{run_id} charge"]
