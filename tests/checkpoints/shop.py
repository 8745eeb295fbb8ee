"""An app with side effects, for tests that run it in several processes.

Its prompt lists the tools to call, a word a turn, with + between the calls of one turn. Each tool
writes a line to a file that all share.
"""

import asyncio
import multiprocessing
from collections.abc import Awaitable, Callable
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.models import Responder
from thena import Agent, App, RunContext, loop, tool
from thena.testing import call

spawn = multiprocessing.get_context("spawn")


def next_move(request):
    """A script that keeps no place, so it goes on in any process. It answers with the results."""
    prompt = next(message for message in request.messages if message.role == "user")
    results = [message.content for message in request.messages if message.role == "tool"]
    turns_taken = sum(bool(message.tool_calls) for message in request.messages)
    if remaining := prompt.content.split()[turns_taken:]:
        return [call(name) for name in remaining[0].split("+")]
    return " | ".join(results)


@dataclass(frozen=True)
class World:
    """A run's `data`. `during(name, ctx)` is awaited in each tool, after its side effect."""

    file: Path
    during: Callable[[str, RunContext], Awaitable[None]] | None = None

    def effects(self):
        return self.file.read_text().splitlines() if self.file.exists() else []


def acting(name, **options):
    @tool(name=name, description=f"Does the {name}.", **options)
    async def act(ctx: RunContext) -> str:
        with ctx.data.file.open("a") as file:
            file.write(f"{ctx.run_id} {name}\n")
        if ctx.data.during:
            await ctx.data.during(name, ctx)
        return f"{name} ok"

    return act


TOOLS = [
    *map(acting, ["reserve", "charge", "ship"]),
    acting("lookup", idempotent=True),
    acting("refund", approval=True),
    acting("erase", approval=True),
]


def shop(store):
    return App(loop(Agent("clerk", Responder(next_move), tools=TOOLS)), checkpoints=store)


@contextmanager
def process(function, *arguments):
    """Call `function(pipe, *arguments)` in a new process. Gives it, and the pipe's other end."""
    ours, theirs = spawn.Pipe()
    child = spawn.Process(target=function, args=(theirs, *arguments))
    child.start()
    theirs.close()
    try:
        yield child, ours
    finally:
        child.kill()
        child.join()
        child.close()
        ours.close()


@contextmanager
def forked(work):
    """Run `await work(pipe)` in a fork, which is killed after the block. Gives the other end."""
    ours, theirs = multiprocessing.Pipe()
    child = multiprocessing.get_context("fork").Process(target=lambda: asyncio.run(work(theirs)))
    child.start()
    theirs.close()
    with ours:
        try:
            yield ours
        finally:
            child.kill()
            child.join()
            child.close()
