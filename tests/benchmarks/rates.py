"""A batch against a server that enforces a limit: python -m tests.benchmarks.rates

For each kind of limit, it runs under default settings with and without Retry-After, and then with
a matching Rate. It fails if a run is lost, or if a Rate meets a 429 or takes 10% too long.

By default, 5,000 runs go 64 at a time to a loopback server that allows 100 requests a second, by a
fixed window, a sliding window or a token bucket. It counts each request up to 20 ms late, and
answers in 50 ms, so a sliding window allows no less than 49 seconds.
"""

import argparse
import asyncio
import math
import multiprocessing
import random
import socket
import sys
import time
from contextlib import contextmanager

from aiohttp import web

from tests.providers.limited import LIMITERS
from tests.stand_in import Says, whole
from thena import Agent, App, OpenAIChat, Rate

SETTINGS = ("default", "default, Retry-After", "Rate")


def serve(listener, limiter, tells, options, refusals):
    wait, answer = limiter(options.limit, options.seconds), whole("chat", Says("Done."))

    async def handle(request):
        await request.read()
        await asyncio.sleep(random.uniform(0, options.jitter))
        if seconds := wait():
            refusals.value += 1
            headers = {"Retry-After": str(math.ceil(seconds))} if tells else {}
            return web.json_response({"error": "Slow down"}, status=429, headers=headers)
        await asyncio.sleep(options.latency)
        return web.json_response(answer)

    app = web.Application()
    app.router.add_post("/v1/chat/completions", handle)
    web.run_app(app, sock=listener, print=None, access_log=None)


@contextmanager
def server(limiter, tells, options):
    """The URL of a server in a process of its own, and its count of 429s."""
    forking = multiprocessing.get_context("fork")
    refusals = forking.Value("i", 0)
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        process = forking.Process(target=serve, args=(listener, limiter, tells, options, refusals))
        process.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/v1", refusals
        finally:
            process.kill()
            process.join()


async def batch(model, options):
    """How many runs were lost, and the seconds that all took."""
    jobs = ((str(n), "Go.") for n in range(options.runs))
    async with App(Agent("clerk", model)) as app:
        began, lost = time.monotonic(), 0
        async for _, outcome in app.as_completed(jobs, concurrency=options.concurrency):
            lost += isinstance(outcome, Exception)
        return lost, time.monotonic() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    defaults = {"runs": 5000, "concurrency": 64, "limit": 100, "seconds": 1.0}
    for name, default in (defaults | {"latency": 0.05, "jitter": 0.02}).items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    parser.add_argument("--only", default="", help="the rows whose name has this text")
    options, has_failed = parser.parse_args(), False
    # The first window's requests need not wait, so no client can end before the last one opens.
    least = (math.ceil(options.runs / options.limit) - 1) * options.seconds + options.latency
    print(f"A sliding window allows {least:.1f} s.\n")
    print("| Limit, settings | Lost | 429s | Seconds |\n| --- | --- | --- | --- |")
    for limiter in LIMITERS:
        for setting in SETTINGS:
            if options.only not in (name := f"{limiter.__name__}, {setting}"):
                continue
            rate = Rate(options.limit, seconds=options.seconds) if setting == "Rate" else None
            with server(limiter, "Retry-After" in setting, options) as (url, refusals):
                lost, took = asyncio.run(batch(OpenAIChat("m", url, limit=rate), options))
            print(f"| {name} | {lost} | {refusals.value} | {took:.1f} |", flush=True)
            has_failed |= bool(lost or (rate and (refusals.value or took > 1.1 * least)))
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
