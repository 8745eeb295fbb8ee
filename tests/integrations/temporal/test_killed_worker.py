"""Two worker processes, of which one is killed in the middle of its tools."""

import asyncio
from collections import Counter

import pytest

from tests.checkpoints.shop import World, process, shop
from thena.checkpoints import PostgresCheckpoints
from thena.wording import OUTCOME_UNKNOWN

RUNS, CONCURRENCY = 200, 10


def serve(pipe, address, task_queue, dsn, file, charges_before_hanging):
    """A worker. Past that many charges, each one hangs after its effect and names its run."""
    from temporalio.client import Client

    from thena.integrations.temporal import Fleet

    charges = []

    async def during(name, ctx):
        if name == "charge":
            charges.append(ctx.run_id)
            if len(charges) > charges_before_hanging:
                pipe.send(ctx.run_id)
                await asyncio.Event().wait()

    async def main():
        store = PostgresCheckpoints(dsn, lease_seconds=2)
        fleet = Fleet(await Client.connect(address), store, task_queue=task_queue)
        worker = fleet.worker(
            {"shop": shop(store)}, data=lambda _: World(file, during), concurrency=CONCURRENCY
        )
        pipe.send("ready")
        await worker.run()

    asyncio.run(main())


@pytest.mark.real
async def test_200_runs_finish_with_no_effect_repeated_though_a_worker_is_killed(
    fleet, temporal, postgres, world
):
    arguments = (temporal, fleet.task_queue, postgres, world.file)
    with process(serve, *arguments, 20) as (doomed, pipe):
        pipe.recv()
        approval = await fleet.submit("shop", "reserve refund ship")
        [call] = (await fleet.wait(approval)).pending
        with process(serve, *arguments, RUNS) as (_, other_pipe):
            other_pipe.recv()
            orders = await asyncio.gather(
                *(fleet.submit("shop", "reserve charge ship") for _ in range(RUNS))
            )
            # Half of its places hang in a tool, and the rest are wherever the kill finds them.
            interrupted = [await asyncio.to_thread(pipe.recv) for _ in range(CONCURRENCY // 2)]
            doomed.kill()
            results = {order: await fleet.wait(order, past_pauses=True) for order in orders}
            assert f"{approval} refund" not in world.effects()
            await fleet.decide(approval, {call.id: True})
            approved = await fleet.wait(approval)

    assert Counter(result.status for result in results.values()) == {"done": RUNS}
    assert len(await fleet.checkpoints.runs(status="done")) == RUNS + 1
    assert approved.text == "reserve ok | refund ok | ship ok"
    effects = Counter(world.effects())
    assert set(effects.values()) == {1}
    for order in interrupted:
        assert results[order].text == f"reserve ok | {OUTCOME_UNKNOWN} | ship ok"
    for order, result in results.items():
        for name, told in zip(["reserve", "charge", "ship"], result.text.split(" | "), strict=True):
            assert told == OUTCOME_UNKNOWN or f"{order} {name}" in effects
