"""A tool's own function, run within the budget and its timeout, and its outcome put in words."""

import asyncio
from collections.abc import Callable
from contextvars import copy_context
from typing import Any

from thena import wording
from thena.graph.agents import Agent
from thena.graph.as_tool import Delegation
from thena.graph.context import RunContext
from thena.graph.tools import RelayedError, Tool
from thena.runner.frames import CallFrame
from thena.runner.halts import is_being_cancelled, raise_if_fatal, resolve
from thena.runner.place import Node
from thena.text import as_text, masked
from thena.values.messages import ToolResult

AS_TOOL = "as_tool"


def failure(words: str) -> ToolResult:
    return ToolResult(words, is_error=True)


async def invoke(
    agent: Agent[Any], tool: Tool[..., Any], keywords: dict[str, Any], node: Node, frame: CallFrame
) -> ToolResult:
    delegates = isinstance(tool.fn, Delegation)
    if not (delegates and frame.started and AS_TOOL not in node.nested):  # Unless it resumes.
        node.run.meter.reserve_tool()
    started_before, frame.started = frame.started, True
    if journal := node.shared.journal:
        # A tool starts only once the store knows that it may have.
        journal.note_effect(flush=not (tool.idempotent or delegates))
        try:
            await journal.save()
        except asyncio.CancelledError:
            frame.started = started_before
            raise
    deadline = None
    if tool.timeout is not None:
        deadline, node = asyncio.timeout(tool.timeout), node.attempt()
    if tool.context_parameter:
        context = RunContext(node, AS_TOOL if delegates else "tool")
        keywords = {**keywords, tool.context_parameter: context}
    try:
        work = tool.fn(**keywords) if tool.is_async else _on_thread(tool.fn, keywords, node)
        if deadline is None:
            return _as_result(tool, await work, node)
        async with deadline:
            return _as_result(tool, await work, node)
    # A tool may wrap argparse, which exits, or await a task of its own that was cancelled.
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        if isinstance(error, asyncio.CancelledError) and (node.cancelled or is_being_cancelled()):
            raise
        raise_if_fatal(error, from_runner=bool(node.nested))
        if deadline and deadline.expired():
            node.abandoned = True
            return failure(wording.TOOL_TIMED_OUT.format(name=tool.name, seconds=tool.timeout))
        kind = type(error).__name__
        if agent.tool_errors == "raise":
            if isinstance(error, Exception):
                raise
            raise RuntimeError(f"tool {tool.name!r} raised {kind}") from error
        message = masked(error, node.shared.redact)
        words = wording.TOOL_RAISED.format(name=tool.name, kind=kind, message=message)
        return failure(words.removesuffix(": "))


async def _on_thread(function: Callable[..., Any], keywords: dict[str, Any], node: Node) -> Any:
    def work() -> Any:
        try:
            return function(**keywords)
        except StopIteration as error:  # A future can't carry it, and would never finish.
            raise RuntimeError("it raised StopIteration") from error

    loop = asyncio.get_running_loop()
    return await resolve(
        await loop.run_in_executor(node.shared.threads(), copy_context().run, work)
    )


def _as_result(tool: Tool[..., Any], value: Any, node: Node) -> ToolResult:
    if isinstance(value, RelayedError):
        return failure(masked(value.content, node.shared.redact))
    if isinstance(value, ToolResult):
        return value
    try:
        return ToolResult(value.decode() if isinstance(value, bytes) else as_text(value))
    except Exception as error:  # The value's own methods may raise anything.
        is_binary = isinstance(value, bytes)
        problem = wording.BINARY_RESULT if is_binary else masked(error, node.shared.redact)
        return failure(wording.UNSENDABLE_RESULT.format(name=tool.name, problem=problem))
