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
from thena.graph.tools import EditedResult, Tool
from thena.runner.invocation import execute, failure, is_repeatable
from thena.runner.place import Place
from thena.runner.questions import decision_on
from thena.schema.arguments import Vetted
from thena.schema.shape import Mismatch
from thena.text import as_text
from thena.values.messages import ToolCall, ToolResult
from thena.values.questions import Approve, Question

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
            final = ToolResult(text, result.is_error, images=result.images, files=result.files)
        case ToolResult() as final:
            pass
        case _:
            raise DefinitionError(
                f"agent {agent.name!r}: after_tool must return a string, a ToolResult or None."
            )
    return EditedResult.of(final, result.arguments) if type(result) is EditedResult else final


async def _outcome(
    agent: Agent[Any], offered: Collection[str] | None, asked: ToolCall, at: Place
) -> tuple[ToolCall | None, ToolResult]:
    """The call as its guards left it, if it met any, and its result before `after_tool`."""
    tool, shared = agent._tools.get(asked.name), at.run.shared
    if tool is None and at.path in shared.begun:  # It was taken away while the run was down.
        return None, OUTCOME_UNKNOWN
    if tool is None or asked.error:
        return None, _not_callable(asked, agent._tools if offered is None else offered)
    # A call that has met a guard stays guarded, even if the graph has since dropped it.
    waits = tool.approval or tool.external
    has_guard = agent.before_tool or agent.after_tool or waits or shared.finished
    try:
        if not has_guard and not shared.seam["invoke"]:  # Nobody need be shown the call.
            return None, await execute(agent, tool, tool.bind(asked.arguments), at)
        return await _guarded(agent, tool, asked, at)
    except Mismatch as mismatch:
        return None, OUTCOME_UNKNOWN if at.path in shared.begun else _invalid(tool, mismatch, at)


async def _guarded(
    agent: Agent[Any], tool: Tool[..., Any], asked: ToolCall, at: Place
) -> tuple[ToolCall | None, ToolResult]:
    """The way to the tool when a hook, a person or a plugin has a say."""
    first = tool.vet(asked.arguments)
    chosen = await at.recall("before_tool", _before_tool, agent, _as_seen(asked, first))
    if isinstance(chosen, ToolResult):
        return None, chosen
    vetted = first.revised(chosen.arguments)
    shown, waits = await at.recall("approval", _approval, tool, _as_seen(asked, vetted))
    call = shown or _as_seen(asked, vetted)
    vetted = vetted.revised(call.arguments)  # After a resume, its defaults may be new ones.
    if vetted.seen != first.seen:
        at.record["arguments"] = vetted.seen
    kind: Any = "external" if tool.external else "approval"
    decision = await decision_on(Question(call, kind, tool.spec.schema), at) if waits else True
    if isinstance(decision, ToolResult):
        return call, decision
    if waits:
        at.record["approved"] = decision is True or isinstance(decision, Approve)
    asked_for = call.arguments
    if isinstance(decision, Approve):
        vetted = vetted.revised({**call.arguments, **decision.arguments})
        chosen = await at.recall("edit", _before_tool, agent, _as_seen(asked, vetted))
        if isinstance(chosen, ToolResult):  # Unless it refuses, it answers the edited call.
            is_plain = chosen.is_error or vetted.seen == asked_for
            return call, chosen if is_plain else EditedResult.of(chosen, vetted.seen)
        vetted = vetted.revised(chosen.arguments)
        call, at.record["arguments"] = _as_seen(asked, vetted), vetted.seen
    elif decision is not True:
        return call, denial(decision)
    if decision is True or call.arguments == asked_for:
        return call, await _invoked(agent, tool, call, vetted, waits, at)
    at.run.shared.notes["edit", at.path] = call.arguments  # For the history, if it is cut short.
    result = await _invoked(agent, tool, call, vetted, waits, at)
    return call, EditedResult.of(result, call.arguments)


async def _invoked(
    agent: Agent[Any], tool: Tool[..., Any], call: ToolCall, vetted: Vetted, waited: bool, at: Place
) -> ToolResult:
    """Pass the call through the plugins, which can't change what a person has approved."""
    if at.path in at.run.shared.begun and not is_repeatable(tool):
        return OUTCOME_UNKNOWN
    if call.arguments != vetted.seen or tool.external:
        return failure(wording.CHANGED_AFTER_APPROVAL)

    async def invoke(passed: ToolCall, at: Place) -> ToolResult:
        _refuse_renaming("A plugin", tool.name, passed)
        try:
            final = vetted.revised(passed.arguments)
        except Mismatch as mismatch:
            return _invalid(tool, mismatch, at)
        if final.seen != vetted.seen:
            if waited or (await _approval(tool, _as_seen(call, final), at))[1]:
                return failure(wording.CHANGED_AFTER_APPROVAL)
            at.record["arguments"] = final.seen
        return await execute(agent, tool, final.keywords, at)

    return await at.do("invoke", invoke, deepcopy(call))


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
    """The call as it is judged, which is how the tool must get it, and whether it waits."""
    if callable(tool.approval) and not tool.external:
        return call, bool(await at.hook("approval", tool.approval, deepcopy(call)))
    return call, bool(tool.approval or tool.external)


def _as_seen(asked: ToolCall, vetted: Vetted) -> ToolCall:
    return replace(asked, arguments=deepcopy(vetted.seen))


def _invalid(tool: Tool[..., Any], mismatch: Mismatch, at: Place) -> ToolResult:
    details = {"problem": mismatch.told(at.run.shared.redact), "name": tool.name}
    return failure(wording.INVALID_ARGUMENTS.format(**details, schema=as_text(tool.schema)))


def _not_callable(call: ToolCall, tools: Collection[str]) -> ToolResult:
    if call.error == wording.NOT_OFFERED:
        return failure(call.error)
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


def denial(reason: str | bool) -> ToolResult:
    """The result of a call that a person refused, with a reason or with `False`."""
    return failure(wording.DENIED.format(reason=reason or "").strip())
