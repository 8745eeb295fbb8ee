"""A tool's own function, run within its timeout, and its outcome put in words."""

import asyncio
from collections.abc import Awaitable, Callable
from contextvars import copy_context
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from thena import wording
from thena.graph.agents import Agent
from thena.graph.as_tool import Delegation
from thena.graph.context import RunContext
from thena.graph.tools import RelayedError, Tool
from thena.runner.halts import is_being_cancelled, raise_if_fatal, resolve
from thena.runner.place import Place
from thena.runner.tracebacks import traceback_of
from thena.text import masked
from thena.values.attachments import as_result
from thena.values.messages import ToolResult

AS_TOOL = "as_tool"


class Invocation(Struct):
    """The input of an `execute` effect. It `resumes` a nested run that is already paid for."""

    agent: Agent[Any]
    tool: Tool[..., Any]
    keywords: dict[str, Any]
    resumes: bool


def failure(words: str) -> ToolResult:
    return ToolResult(words, is_error=True)


def is_repeatable(tool: Tool[..., Any]) -> bool:
    """Whether a resume may enter the tool again, once it has started."""
    return tool.idempotent or isinstance(tool.fn, Delegation)


def execute(
    agent: Agent[Any], tool: Tool[..., Any], keywords: dict[str, Any], at: Place
) -> Awaitable[ToolResult]:
    was_begun = isinstance(tool.fn, Delegation) and at.path in at.run.shared.begun
    resumes = was_begun and f"{at.path}/{AS_TOOL}" not in at.run.counts
    return at.do("execute", _execute, Invocation(agent, tool, keywords, resumes))


async def _execute(invocation: Invocation, at: Place) -> ToolResult:
    tool, keywords, deadline = invocation.tool, invocation.keywords, None
    caller = AS_TOOL if isinstance(tool.fn, Delegation) else "tool"
    if (controls := at.run.shared.controls).is_stopped or controls.is_cancelled:
        raise asyncio.CancelledError  # It takes a moment to reach this task.
    at.run.shared.begun.add(at.path)
    if tool.timeout is not None:  # This try may be abandoned without abandoning the next.
        deadline, at = asyncio.timeout(tool.timeout), replace(at, parent=at, kind=None)
    if tool.context_parameter:
        keywords = {**keywords, tool.context_parameter: RunContext(at, caller)}
    try:
        work = tool.fn(**keywords) if tool.is_async else _on_thread(tool.fn, keywords, at)
        if deadline is None:
            return _as_result(tool, await work, at)
        async with deadline:
            return _as_result(tool, await work, at)
    # A tool may wrap argparse, which exits, or await a task of its own that was cancelled.
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        if isinstance(error, asyncio.CancelledError) and (at.cancelled or is_being_cancelled()):
            at.abandoned = True
            raise
        raise_if_fatal(error, from_runner=f"{at.path}/{caller}" in at.run.counts)
        if deadline and deadline.expired():
            at.abandoned = True
            return failure(wording.TOOL_TIMED_OUT.format(name=tool.name, seconds=tool.timeout))
        kind = type(error).__name__
        if invocation.agent.tool_errors == "raise":
            if isinstance(error, Exception):
                raise
            raise RuntimeError(f"tool {tool.name!r} raised {kind}") from error
        at.record |= traceback_of(error)
        message = masked(error, at.run.shared.redact)
        words = wording.TOOL_RAISED.format(name=tool.name, kind=kind, message=message)
        return failure(words.removesuffix(": "))


async def _on_thread(function: Callable[..., Any], keywords: dict[str, Any], at: Place) -> Any:
    def work() -> Any:
        try:
            return function(**keywords)
        except StopIteration as error:  # A future can't carry it, and would never finish.
            raise RuntimeError("it raised StopIteration") from error

    loop, threads = asyncio.get_running_loop(), at.run.shared.threads()
    return await resolve(await loop.run_in_executor(threads, copy_context().run, work))


def _as_result(tool: Tool[..., Any], value: Any, at: Place) -> ToolResult:
    if isinstance(value, RelayedError):
        words = masked(value.content, at.run.shared.redact)
        return ToolResult(words, is_error=True, images=value.images, files=value.files)
    try:
        return as_result(value)
    except Exception as error:  # The value's own methods may raise anything.
        is_binary = isinstance(value, bytes)
        problem = wording.BINARY_RESULT if is_binary else masked(error, at.run.shared.redact)
        return failure(wording.UNSENDABLE_RESULT.format(name=tool.name, problem=problem))
