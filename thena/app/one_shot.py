"""One run, on an app that lasts only as long as it does."""

import asyncio
from concurrent import futures
from contextlib import suppress
from contextvars import copy_context
from typing import Any, Unpack

from thena.app.app import App
from thena.app.options import AppOptions, OneShotOptions, check_options
from thena.graph.context import Own, Runnable
from thena.values.messages import Prompt
from thena.values.results import RunResult


async def run(
    step: Runnable[Own], prompt: Prompt, **options: Unpack[OneShotOptions[Own]]
) -> RunResult[Own]:
    """Run a step once. It takes the options of both `App` and `App.run`."""
    check_options("run", options, OneShotOptions)
    for_run: dict[str, Any] = dict(options)
    for_app = {name: for_run.pop(name) for name in AppOptions.__optional_keys__ & options.keys()}
    async with App(step, **for_app) as app:
        return await app.run(prompt, **for_run)


def run_sync(
    step: Runnable[Own], prompt: Prompt, **options: Unpack[OneShotOptions[Own]]
) -> RunResult[Own]:
    """`run`, for scripts.

    Under a running loop, as in a notebook, it blocks that loop and runs on another, so objects
    that are bound to the first won't work in its tools. Prefer `await run(...)` there.
    """
    check_options("run_sync", options, OneShotOptions)
    if not _loop_is_running():
        return asyncio.run(run(step, prompt, **options))
    loop = asyncio.new_event_loop()
    task = loop.create_task(run(step, prompt, **options), context=copy_context())

    def drive() -> None:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.run(asyncio.wait([task]))

    with futures.ThreadPoolExecutor(1, "thena-run") as thread:
        try:
            thread.submit(drive).result()
        except KeyboardInterrupt:
            with suppress(RuntimeError):  # The loop has just closed.
                loop.call_soon_threadsafe(task.cancel)
            raise
    return task.result()


def _loop_is_running() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
