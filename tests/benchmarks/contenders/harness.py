"""Scenarios for all contenders: `CONTENDER.py PORT SCENARIO [VARIANT]` prints one JSON line.

A contender supplies build(base_url, model, tool, max_turns) -> (run, stream), where
`await run()` gives the answer and `stream()` yields text deltas. For a stored conversation it adds
serve(base_url, model, tool) -> (say, answer_client), which do the same on the thread that they are
given, the second as the bytes of AG-UI events. It may write files in the working directory.
A scenario that can be repeated prints "waiting" before each slice, and ends when its input does.
Import this module before any peer: it switches off their phone-home defaults.
"""

import asyncio
import json
import os
import resource
import sys
import time
from collections import Counter
from itertools import count
from statistics import median

os.environ.update(
    AGNO_TELEMETRY="false",
    DO_NOT_TRACK="1",
    LANGCHAIN_TRACING_V2="false",
    LANGSMITH_TRACING="false",
    OPENAI_AGENTS_DISABLE_TRACING="1",
    PYDANTIC_AI_NO_BANNER="1",
    PYDANTIC_AI_NO_VERSION_CHECK="1",
)

PROMPT = "Add some numbers."
VARIANT = "".join(sys.argv[3:4])
POOL = 100 if VARIANT == "pooled" else 0  # The most connections, or 0 for no limit.
SLICE_SECONDS = 0.05
tool_calls = 0


async def add(a: int, b: int) -> int:
    """Add two integers."""
    global tool_calls
    tool_calls += 1
    return a + b


async def cpu_us(action):
    """The median cost of `action`. It is sampled in slices, in turn with the other contenders."""
    samples = []
    while True:
        print("waiting", flush=True)
        if not sys.stdin.readline() and samples:
            return median(samples) * 1e6
        ends = time.monotonic() + SLICE_SECONDS
        while time.monotonic() < ends:
            start = time.process_time()
            await action()
            samples.append(time.process_time() - start)


def checked(run, tools, runs=1):
    async def batch():
        for _ in range(runs):
            before = tool_calls
            assert await run() == "done"
            assert tool_calls - before == tools

    return batch


async def warm_up(make):
    run, _ = make("tools-5")
    await checked(run, 5, runs=5)()


async def turn(make, tools=5):
    """A sample is 120 turns or more, so that it holds its share of garbage collections."""
    await warm_up(make)
    (run, _), runs = make(f"tools-{tools}"), max(120 // (tools + 1), 1)
    return {"us": await cpu_us(checked(run, tools, runs)) / runs / (tools + 1)}


async def chunk(make, tokens=2000, gap=0):
    _, stream = make(f"tokens-{tokens}-gap-{gap}")

    async def consume():
        assert [text async for text in stream() if text] == ["tok "] * tokens

    await consume()
    return {"us": await cpu_us(consume) / tokens}


async def thread(make, messages=20):
    """Each message of a stored conversation takes a tool call and an answer, so two turns."""
    (say, _), names = make("tools-1", stored=True), map(str, count())

    async def converse():
        name = next(names)
        await checked(lambda: say(name), 1, runs=messages)()

    await converse()
    return {"us": await cpu_us(converse) / messages / 2}


async def front_end(make, tokens=2000):
    (_, answer_client), names, bodies = make(f"tokens-{tokens}", stored=True), map(str, count()), []

    async def consume():
        bodies.append(b"".join([piece async for piece in answer_client(next(names))]))

    await consume()
    cost = await cpu_us(consume)
    for body in bodies:
        events = [json.loads(line.removeprefix(b"data:")) for line in body.split(b"\n\n")[:-1]]
        assert "".join(event.get("delta", "") for event in events) == "tok " * tokens
        assert events[-1]["type"] == "RUN_FINISHED"
    return {"us": cost / tokens}


async def longest_stall(make, work, answer):
    """The longest time for which `work()` keeps the event loop from other tasks."""
    await warm_up(make)
    running, longest = asyncio.ensure_future(work()), 0
    while not running.done():
        start = time.perf_counter()
        await asyncio.sleep(0.001)
        longest = max(longest, time.perf_counter() - start)
    assert running.result() == answer
    return {"ms": longest * 1000}


async def stall_turns(make):
    run, _ = make("tools-2000")
    return await longest_stall(make, run, "done")


async def stall_items(make):
    run, _ = make("tools-1")
    return await longest_stall(make, lambda: run(10000), ["done"] * 10000)


async def stall_texts(make):
    """Fifty different results of 100 kB. They are code about passwords, which is slow to mask."""
    import urllib.request  # Not at the top, where it would count towards `cold`.

    with open(urllib.request.__file__, encoding="utf-8") as file:
        source = (file.read() * 2)[:100_000]

    async def add(a: int, b: int) -> str:
        """Add two integers."""
        return f"{time.perf_counter()} {source}"

    run, _ = make("tools-50", add)
    return await longest_stall(make, run, "done")


async def items(make, number):
    """Many items, eight at a time. The contender's `run` takes their number."""
    run, _ = make("tools-1")

    async def batch():
        before = tool_calls
        assert await run(number) == ["done"] * number
        assert tool_calls - before == number

    await run(50)
    return {"us": await cpu_us(batch) / number}


async def queued(make, runs):
    """Many runs at once, which wait for the connections of a pool that is already open."""
    run, _ = make("tools-1-delay-10")

    async def batch(number=runs):
        before = tool_calls
        assert await asyncio.gather(*(run() for _ in range(number))) == ["done"] * number
        assert tool_calls - before == number

    await batch(POOL)
    return {"us": await cpu_us(batch) / runs}


async def fanout(make, runs):
    def peak_kb():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # kB on Linux

    run, _ = make("tools-2-delay-200")
    assert await run() == "done"
    before, rss, cpu = tool_calls, peak_kb(), time.process_time()
    results = await asyncio.gather(*(run() for _ in range(runs)), return_exceptions=True)
    cpu = time.process_time() - cpu
    failures = Counter(repr(result)[:80] for result in results if result != "done")
    assert not failures, failures
    assert tool_calls - before == 2 * runs
    return {"us": cpu * 1e6 / runs, "kB": (peak_kb() - rss) / runs}


async def cold(make):
    """CPU from the interpreter's start to the end of the first run."""
    run, _ = make("tools-1")
    await checked(run, 1)()
    return {"ms": time.process_time() * 1000}


SCENARIOS = [turn, chunk, thread, front_end, items, queued, fanout, cold]
SCENARIOS += [stall_turns, stall_items, stall_texts]


def main(build, close=None, serve=None):
    """A scenario's name may be followed by its numbers, as in `turn-200`."""
    base_url, (name, *numbers) = f"http://127.0.0.1:{int(sys.argv[1])}/v1", sys.argv[2].split("-")
    scenario = {one.__name__: one for one in SCENARIOS}[name]

    def make(model, tool=add, stored=False):
        return serve(base_url, model, tool) if stored else build(base_url, model, tool, 10000)

    async def measure():
        try:
            return await asyncio.wait_for(scenario(make, *map(int, numbers)), 240)
        finally:
            if close:
                await close()

    print(json.dumps(asyncio.run(measure())))
