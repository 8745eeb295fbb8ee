"""The program that stored two unfinished runs of a fleet. Never run it on a later release."""

import asyncio
import json
import tempfile
from contextlib import aclosing
from pathlib import Path

from tests.checkpoints.shop import World, process, shop
from tests.servers.temporal import server
from thena.checkpoints import SqliteCheckpoints

FILE = Path(__file__).with_name("runs_v1.json")
PROMPTS = {"paused": "reserve refund ship", "killed": "reserve charge ship"}


async def fleet_of(address, store):
    from temporalio.client import Client

    from thena.integrations.temporal import Fleet

    return Fleet(await Client.connect(address, identity="old"), store, task_queue="shop")


def serve(pipe, address, folder):
    """A worker that hangs in a charge, after its effect."""

    async def during(name, ctx):
        if name == "charge":
            pipe.send(name)
            await asyncio.Event().wait()

    async def main():
        fleet = await fleet_of(address, SqliteCheckpoints(folder / "runs.db", lease_seconds=2))
        world = World(folder / "effects", during)
        apps = {"shop": shop(fleet.checkpoints)}
        await fleet.worker(apps, data=lambda _: world, build_id="v1").run()

    asyncio.run(main())


async def record(address, folder):
    async with aclosing(SqliteCheckpoints(folder / "runs.db", lease_seconds=2)) as store:
        fleet = await fleet_of(address, store)
        with process(serve, address, folder) as (worker, pipe):
            await fleet.wait(await fleet.submit("shop", PROMPTS["paused"], run_id="paused"))
            await fleet.submit("shop", PROMPTS["killed"], run_id="killed")
            await asyncio.to_thread(pipe.recv)
            worker.kill()
        runs = {}
        for run in await store.runs():
            history = await fleet.client.get_workflow_handle(f"thena:{run.run_id}").fetch_history()
            runs[run.run_id] = {
                "status": run.status,
                "entries": [entry.decode() for entry in await store.read(run.run_id)],
                "events": [json.dumps(event) for event in history.to_json_dict()["events"]],
            }
    FILE.write_text(json.dumps(runs, indent=1) + "\n")


if __name__ == "__main__":
    with server() as address, tempfile.TemporaryDirectory() as folder:
        asyncio.run(record(address, Path(folder)))
