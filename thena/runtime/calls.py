"""One tool call: validate, `before_tool`, approval, plugins, budget, the tool, `after_tool`.

Whatever goes wrong with the call itself is an observation: a result that tells the model.
"""

from copy import deepcopy
from typing import Any

from msgspec.structs import replace

from thena.errors import DefinitionError
from thena.graph.agents import Agent
from thena.graph.delegation import Delegation
from thena.graph.tools import Tool
from thena.runtime.control import Pause
from thena.runtime.frames import CallFrame
from thena.runtime.invocation import failure, invoke
from thena.runtime.middleware import through
from thena.runtime.node import Node
from thena.values import wording
from thena.values.messages import ToolCall, ToolResult
from thena.values.schemas import Mismatch
from thena.values.text import as_text


def call_node(turn: Node, index: int, call: ToolCall) -> Node:
    node = turn.child(f"tool{index}", "tool", call.name)
    node.record = {"call_id": call.id, "arguments": call.arguments, "source": call.source}
    return node


async def run_call(agent: Agent[Any], call: ToolCall, node: Node, frame: CallFrame) -> None:
    """Bring the call to its final result, which is left in `frame`."""
    if frame.final:
        return
    journal = node.shared.journal
    with node:
        if frame.result is None:
            frame.result = await _attempt(agent, call, node, frame)
            if journal:
                journal.note_effect()
        if agent.after_tool:
            frame.result = await _after_tool(agent, frame.call or call, node, frame.result)
        frame.final = True
        node.record.update(result=frame.result.content, is_error=frame.result.is_error)
        node.status = "error" if frame.result.is_error else "ok"
    if journal:
        journal.save_soon()


async def _attempt(agent: Agent[Any], call: ToolCall, node: Node, frame: CallFrame) -> ToolResult:
    tool = agent._tools.get(call.name)
    if tool is None or call.error:
        return _not_callable(agent, call)
    if frame.started and not (tool.idempotent or isinstance(tool.fn, Delegation)):
        return failure(wording.OUTCOME_UNKNOWN)
    if isinstance(keywords := _validated(tool, call), ToolResult):
        return keywords
    if not (agent.before_tool or tool.approval or node.shared.tool_plugins):
        return await invoke(agent, tool, keywords, node, frame)
    return await _guarded(agent, tool, call, node, frame)


async def _guarded(
    agent: Agent[Any], tool: Tool[..., Any], asked: ToolCall, node: Node, frame: CallFrame
) -> ToolResult:
    """The way to the tool when a hook, a person or a plugin has a say. Each gets a copy."""
    if frame.call is None:
        chosen = await _before_tool(agent, deepcopy(asked), node)
        if isinstance(chosen, ToolResult):
            return chosen
        frame.call = replace(asked, arguments=chosen.arguments)
    call = frame.call
    if isinstance(invalid := _validated(tool, call), ToolResult):
        return invalid
    if frame.needs_approval is None:
        frame.needs_approval = await _needs_approval(tool, call, node)
    if frame.needs_approval and (denial := _denial(call, node)):
        return denial

    async def innermost(passed: ToolCall) -> ToolResult:
        if isinstance(keywords := _validated(tool, passed), ToolResult):
            return keywords
        changed = passed.arguments != call.arguments
        if changed and (frame.needs_approval or await _needs_approval(tool, passed, node)):
            return failure(wording.CHANGED_AFTER_APPROVAL)
        if passed.arguments != asked.arguments:
            node.record["arguments"] = passed.arguments
        return await invoke(agent, tool, keywords, node, frame)

    return await through(node.shared.tool_plugins, node, deepcopy(call), innermost, ToolResult)


def _not_callable(agent: Agent[Any], call: ToolCall) -> ToolResult:
    names = ", ".join(agent._tools)
    if not names:
        return failure(wording.NO_TOOLS.format(name=call.name))
    if call.error:
        return failure(wording.BROKEN_CALL.format(problem=call.error, tools=names))
    return failure(wording.UNKNOWN_TOOL.format(name=call.name, tools=names))


def _validated(tool: Tool[..., Any], call: ToolCall) -> dict[str, Any] | ToolResult:
    """The tool's keyword arguments, or what to tell the model about them."""
    try:
        return tool.bind(call.arguments)
    except Mismatch as problem:
        details = {"name": tool.name, "problem": problem, "schema": as_text(tool.schema)}
        return failure(wording.INVALID_ARGUMENTS.format_map(details))


async def _before_tool(agent: Agent[Any], call: ToolCall, node: Node) -> ToolCall | ToolResult:
    chosen = agent.before_tool and await node.call("before_tool", agent.before_tool, call)
    if not isinstance(chosen, ToolCall | ToolResult | None):
        raise DefinitionError(
            f"agent {agent.name!r}: before_tool must return a ToolCall, a ToolResult or None, "
            f"not {type(chosen).__name__}."
        )
    return chosen or call


async def _needs_approval(tool: Tool[..., Any], call: ToolCall, node: Node) -> bool:
    if callable(tool.approval):
        return bool(await node.call("approval", tool.approval, deepcopy(call)))
    return tool.approval


def _denial(call: ToolCall, node: Node) -> ToolResult | None:
    """What the model reads if the call was denied. An undecided call pauses the run."""
    if not node.run.can_pause:
        raise DefinitionError(
            f"tool {call.name!r} needs approval inside ctx.run, where your own coroutine can't be "
            "resumed. Reach it through as_tool or as a step instead."
        )
    decision = node.shared.ledger.decisions.get(call.id)
    if decision is None:
        raise Pause([call])
    node.record["approved"] = decision is True
    if decision is True:
        return None
    return failure(wording.DENIED.format(reason=decision or "").strip())


async def _after_tool(
    agent: Agent[Any], call: ToolCall, node: Node, result: ToolResult
) -> ToolResult:
    match await node.call("after_tool", agent.after_tool, deepcopy(call), result):
        case None:
            return result
        case str(text):
            return ToolResult(text, result.is_error)
        case ToolResult() as chosen:
            return chosen
    raise DefinitionError(
        f"agent {agent.name!r}: after_tool must return a string, a ToolResult or None."
    )
