"""What ten times the size costs, for the jobs in which it could be a hundred times.

    python -m tests.benchmarks.growth [CASE...]

Each figure is the least of five tries at the larger size, over the least at the smaller. The
models are scripted, so the figures are thena's own share.
"""

import asyncio
import gc
import sys
import tempfile
import time
import tracemalloc
from dataclasses import dataclass, field

from thena import (
    Agent,
    App,
    Provider,
    Reply,
    Workflow,
    as_tool,
    context_window,
    each,
    loop,
    parallel,
    run,
    seq,
    tool,
)
from thena.checkpoints import SqliteCheckpoints
from thena.testing import Replay, Scripted, call


@tool
async def row(number: int) -> str:
    """Read a row."""
    return f"row {number} of the table; " * 10


class Reader(Provider):
    """Asks for a row, that many times, and then answers."""

    def __init__(self, rows):
        self.left = rows

    async def chat(self, request):
        self.left -= 1
        return Reply(tool_calls=(call("row", number=self.left),)) if self.left > 0 else Reply("Ok.")


def turns(size):
    return loop(Agent("a", Reader(size), tools=[row]), max_iterations=None)


async def cpu(work):
    gc.collect()
    began = time.process_time()
    await work
    return time.process_time() - began


async def replay(size):
    with tempfile.TemporaryDirectory() as folder:
        recorded = await run(turns(size), "Go.", report=folder)
        return await cpu(run(turns(size), "Go.", provider=Replay(recorded.report_path)))


async def calls_without_ids(size):
    return await cpu(run(Agent("a", Scripted([call("row", number=1)] * size), tools=[row]), "Go."))


async def streamed_memory(size):
    async with App(turns(size)) as app:
        tracemalloc.start()
        await app.start("Go.")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak


@dataclass
class Job:
    name: str
    answer: str = ""


@dataclass
class Board:
    jobs: list[Job] = field(default_factory=list)
    answers: dict[str, str] = field(default_factory=dict)


async def durable_each(state, items, note, *, in_bytes=False):
    step = Workflow("w", each(items, seq(Agent("a", Reader(0)), note)), state=Board)
    with tempfile.TemporaryDirectory() as folder:
        store = SqliteCheckpoints(f"{folder}/runs.db", fsync=False)
        spent = await cpu(run(step, "Go.", state=state, checkpoints=store, run_id="r"))
        written = sum(map(len, await store.read("r")))
        await store.aclose()
    return written if in_bytes else spent


async def each_adding_to_the_state(size, **options):
    def note(ctx):
        ctx.state.answers[f"job {ctx.item}"] = ctx.output

    return await durable_each(Board(), lambda ctx: range(size), note, **options)


async def each_editing_parts_of_the_state(size, **options):
    def note(ctx):
        ctx.item.answer = ctx.output

    def jobs(ctx):
        return ctx.state.jobs

    board = Board([Job(f"job {number}") for number in range(size)])
    return await durable_each(board, jobs, note, **options)


async def bytes_of_each_editing_the_state(size):
    return await each_editing_parts_of_the_state(size, in_bytes=True)


async def loop_of_parallel(size):
    both = parallel(Agent("a", Reader(0)), Agent("b", Reader(0)))
    step = loop(both, until=lambda ctx: ctx.iteration == size, max_iterations=None)
    return await cpu(run(step, "Go."))


async def window(size):
    return await cpu(run(turns(size), "Go.", plugins=[context_window(max_messages=20)]))


async def shared_sub_agents(size):
    async def build():
        agent = Agent("a", Scripted())
        for _ in range(size):
            agent = Agent("a", Scripted(), tools=[as_tool(agent, name, "Ask.") for name in "xy"])
        App(agent, checkpoints=SqliteCheckpoints("never opened"))

    return await cpu(build())


CASES = {
    replay: 100,
    calls_without_ids: 500,
    streamed_memory: 100,
    each_adding_to_the_state: 100,
    each_editing_parts_of_the_state: 100,
    bytes_of_each_editing_the_state: 100,
    loop_of_parallel: 100,
    window: 100,
    shared_sub_agents: 10,
}


async def main(names):
    print("| Case | Sizes | Ratio |\n| --- | --- | --- |")
    for case, size in CASES.items():
        if case.__name__ in names or not names:
            tries = [(await case(size), await case(10 * size)) for _ in range(5)]
            small, large = map(min, zip(*tries, strict=True))
            name = case.__name__.replace("_", " ")
            print(f"| {name} | {size:,} and {10 * size:,} | {large / small:.1f} |", flush=True)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1:]))
