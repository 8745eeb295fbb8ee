"""One tool call: validate, `before_tool`, approval, plugins, the tool, `after_tool`.

Whatever goes wrong with the call itself is an observation: a result that tells the model.
Hooks and plugins get copies of the call, so the history keeps it as the model said it.
"""

from collections.abc import Collection
from copy import deepcopy
from typing import Any

from msgspec.structs import replace

from thena import wording
from thena.errors import DefinitionError
from thena.graph.agents import Agent
from thena.graph.tools import Tool
from thena.runner.halts import Pause
from thena.runner.invocation import execute, failure, is_repeatable
from thena.runner.place import Place
from thena.schema.arguments import Vetted
from thena.schema.shape import Mismatch
from thena.text import as_text
from thena.values.messages import ToolCall, ToolResult

OUTCOME_UNKNOWN = failure(wording.OUTCOME_UNKNOWN)


async def call_tool(
    agent: Agent[Any], offered: Collection[str] | None, asked: ToolCall, at: Place
) -> ToolResult:
    """The final result of a call. `offered` names the model's tools, if not all the agent's."""
    call, result = await at.recall("outcome", _outcome, agent, offered, asked)
    if agent.after_tool is None:
        return result
    match await at.hook("after_tool", agent.after_tool, deepcopy(call or asked), result):
        case None:
            return result
        case str(text):
            return ToolResult(text, result.is_error)
        case ToolResult() as chosen:
            return chosen
    raise DefinitionError(
        f"agent {agent.name!r}: after_tool must return a string, a ToolResult or None."
    )


async def _outcome(
    agent: Agent[Any], offered: Collection[str] | None, asked: ToolCall, at: Place
) -> tuple[ToolCall | None, ToolResult]:
    """The call as its guards left it, if it met any, and its result before `after_tool`."""
    tool, shared = agent._tools.get(asked.name), at.run.shared
    if tool is None or asked.error:
        return None, _not_callable(asked, agent._tools if offered is None else offered)
    # A call that has met a guard stays guarded, even if the graph has since dropped it.
    has_guard = agent.before_tool or agent.after_tool or tool.approval or shared.finished
    call = None
    try:
        if not has_guard and not shared.seam["invoke"]:  # Nobody need be shown the call.
            return None, await execute(agent, tool, tool.bind(asked.arguments), at)
        first = tool.vet(asked.arguments)
        chosen = await at.recall("before_tool", _before_tool, agent, _as_seen(asked, first))
        if isinstance(chosen, ToolResult):
            return None, chosen
        vetted = first.revised((call := chosen).arguments)
        shown, needs_approval = await at.recall(
            "approval", _approval, tool, _as_seen(asked, vetted)
        )
        call = shown or _as_seen(asked, vetted)
        vetted = vetted.revised(call.arguments)  # After a resume, its defaults may be new ones.
    except Mismatch as mismatch:
        is_begun = at.path in shared.begun
        return call, OUTCOME_UNKNOWN if is_begun else _invalid(tool, mismatch, at)
    if at.path in shared.begun and not is_repeatable(tool):
        return call, OUTCOME_UNKNOWN
    if call.arguments != vetted.seen:
        return call, failure(wording.CHANGED_AFTER_APPROVAL)
    if vetted.seen != first.seen:
        at.record["arguments"] = vetted.seen
    if needs_approval:
        decision = await at.recall("decision", _pause, call)
        at.record["approved"] = decision is True
        if decision is not True:
            return call, failure(wording.DENIED.format(reason=decision or "").strip())

    async def invoke(passed: ToolCall, at: Place) -> ToolResult:
        """The call as the plugins pass it on."""
        _refuse_renaming("A plugin", tool.name, passed)
        try:
            final = vetted.revised(passed.arguments)
        except Mismatch as mismatch:
            return _invalid(tool, mismatch, at)
        if final.seen != vetted.seen:
            if needs_approval or (await _approval(tool, _as_seen(asked, final), at))[1]:
                return failure(wording.CHANGED_AFTER_APPROVAL)
            at.record["arguments"] = final.seen
        return await execute(agent, tool, final.keywords, at)

    return call, await at.do("invoke", invoke, deepcopy(call))


async def _before_tool(agent: Agent[Any], call: ToolCall, at: Place) -> ToolCall | ToolResult:
    name = call.name
    chosen = await at.hook("before_tool", agent.before_tool, call) if agent.before_tool else None
    if isinstance(chosen, ToolResult):
        return chosen
    if not isinstance(chosen, ToolCall | None):
        raise DefinitionError(
            f"agent {agent.name!r}: before_tool must return a ToolCall, a ToolResult or None, "
            f"not {type(chosen).__name__}."
        )
    _refuse_renaming("before_tool", name, chosen or call)
    return replace(call, arguments=(chosen or call).arguments)


async def _approval(
    tool: Tool[..., Any], call: ToolCall, at: Place
) -> tuple[ToolCall | None, bool]:
    """The call as it is judged, which is how the tool must get it, and whether a person decides."""
    if callable(tool.approval):
        return call, bool(await at.hook("approval", tool.approval, deepcopy(call)))
    return call, tool.approval


async def _pause(call: ToolCall, at: Place) -> bool | str:
    """It has no result of its own: a resume gives it the decision as one."""
    if not at.run.can_pause:
        raise DefinitionError(
            f"tool {call.name!r} needs approval inside ctx.run, where your own coroutine "
            "can't be resumed. Reach it through as_tool or as a step instead."
        )
    raise Pause({f"{at.path}/decision": call})


def _as_seen(asked: ToolCall, vetted: Vetted) -> ToolCall:
    return replace(asked, arguments=deepcopy(vetted.seen))


def _invalid(tool: Tool[..., Any], mismatch: Mismatch, at: Place) -> ToolResult:
    details = {"problem": mismatch.told(at.run.shared.redact), "name": tool.name}
    return failure(wording.INVALID_ARGUMENTS.format(**details, schema=as_text(tool.schema)))


def _not_callable(call: ToolCall, tools: Collection[str]) -> ToolResult:
    if not tools:
        return failure(wording.NO_TOOLS.format(name=call.name))
    if call.error:
        return failure(wording.BROKEN_CALL.format(problem=call.error, tools=", ".join(tools)))
    return failure(wording.UNKNOWN_TOOL.format(name=call.name, tools=", ".join(tools)))


def _refuse_renaming(who: str, name: str, call: ToolCall) -> None:
    if call.name != name:
        raise DefinitionError(
            f"{who} renamed a call of {name!r} to {call.name!r}, but only its arguments "
            "can be replaced. To keep the tool from running, return a ToolResult."
        )
