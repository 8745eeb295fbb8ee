"""Scenarios shared by all contenders: `CONTENDER.py PORT SCENARIO` prints one JSON line.

A contender supplies build(base_url, model, tool, max_turns) -> (run, stream), where
`await run()` gives the answer and `stream()` yields text deltas. max_turns=None keeps its default.
Import this module before any peer: it switches off their phone-home defaults.
"""

import asyncio
import json
import os
import resource
import sys
import time
from collections import Counter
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
tool_calls = 0


async def add(a: int, b: int) -> int:
    """Add two integers."""
    global tool_calls
    tool_calls += 1
    return a + b


async def cpu_us(action, repeats):
    samples = []
    for _ in range(repeats):
        start = time.process_time()
        await action()
        samples.append(time.process_time() - start)
    return median(samples) * 1e6


async def per_turn(make, tools, runs, repeats):
    run, _ = make(f"tools-{tools}")

    async def batch():
        for _ in range(runs):
            before = tool_calls
            assert await run() == "done"
            assert tool_calls - before == tools

    return round(await cpu_us(batch, repeats) / runs / (tools + 1), 1)


async def per_chunk(make, model, tokens):
    _, stream = make(model)

    async def consume():
        assert [text async for text in stream() if text] == ["tok "] * tokens

    await consume()
    return round(await cpu_us(consume, 5) / tokens, 1)


async def turn(make):
    await per_turn(make, 5, runs=5, repeats=1)
    return {"us_per_turn": await per_turn(make, 5, runs=20, repeats=5)}


async def long(make):
    await per_turn(make, 5, runs=5, repeats=1)
    return {f"us_per_turn_{n}": await per_turn(make, n, runs=1, repeats=3) for n in (50, 200)}


async def stream(make):
    return {
        "us_per_chunk": await per_chunk(make, "tokens-2000", 2000),
        "us_per_paced_chunk": await per_chunk(make, "tokens-300-gap-2", 300),
    }


async def longer(make):
    await per_turn(make, 5, runs=5, repeats=1)
    return {"us_per_turn_2000": await per_turn(make, 2000, runs=1, repeats=1)}


async def longest_stall_ms(make, work, answer):
    """The longest time for which `work()` keeps the event loop from other tasks."""
    await per_turn(make, 5, runs=5, repeats=1)
    running, longest = asyncio.ensure_future(work()), 0
    while not running.done():
        start = time.perf_counter()
        await asyncio.sleep(0.001)
        longest = max(longest, time.perf_counter() - start)
    assert running.result() == answer
    return round(longest * 1000, 1)


async def stall_turns(make):
    run, _ = make("tools-2000")
    return {"turns_stall_ms": await longest_stall_ms(make, run, "done")}


async def stall_items(make):
    run, _ = make("tools-1")
    return {"items_stall_ms": await longest_stall_ms(make, lambda: run(10000), ["done"] * 10000)}


async def stall_texts(make):
    """Fifty different results of 100 kB. They are code about passwords, which is slow to mask."""
    import urllib.request  # Not at the top, where it would count towards `cold`.

    with open(urllib.request.__file__, encoding="utf-8") as file:
        source = (file.read() * 2)[:100_000]

    async def add(a: int, b: int) -> str:
        """Add two integers."""
        return f"{time.perf_counter()} {source}"

    run, _ = make("tools-50", add)
    return {"texts_stall_ms": await longest_stall_ms(make, run, "done")}


async def items(make):
    """Many items, eight at a time. The contender's `run` takes their number."""
    run, _ = make("tools-1")

    async def per_item(count):
        async def batch():
            before = tool_calls
            assert await run(count) == ["done"] * count
            assert tool_calls - before == count

        return round(await cpu_us(batch, 1) / count, 1)

    await per_item(50)
    return {f"us_per_item_{count}": await per_item(count) for count in (1000, 10000)}


async def wider(make):
    return await fanout(make, runs=10000)


async def fanout(make, runs=1000):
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
    return {
        f"us_per_run_{runs}": round(cpu * 1e6 / runs, 1),
        f"kb_per_run_{runs}": round((peak_kb() - rss) / runs, 1),
    }


async def cold(make):
    """CPU since the interpreter started: after imports, one agent built, and its first run."""
    imported = time.process_time()
    run, _ = make("tools-1")
    built = time.process_time()
    assert await run() == "done" and tool_calls == 1
    marks = {"import_ms": imported, "built_ms": built, "first_run_ms": time.process_time()}
    return {name: round(seconds * 1000) for name, seconds in marks.items()}


def main(build, close=None):
    port, name = sys.argv[1:3]
    scenarios = (turn, long, stream, fanout, cold, longer, wider, items)
    scenarios += (stall_turns, stall_items, stall_texts)
    scenario = {f.__name__: f for f in scenarios}[name]

    def make(model, tool=add):
        return build(f"http://127.0.0.1:{int(port)}/v1", model, tool, max_turns=10000)

    async def measure():
        try:
            return await asyncio.wait_for(scenario(make), 240)
        finally:
            if close:
                await close()

    print(json.dumps(asyncio.run(measure())))
