"""One tool call: validate, `before_tool`, approval, plugins, budget, the tool, `after_tool`.

Whatever goes wrong with the call itself is an observation: a result that tells the model.
"""

from copy import deepcopy
from typing import Any

from msgspec.structs import replace

from thena import wording
from thena.errors import DefinitionError
from thena.graph.agents import Agent
from thena.graph.as_tool import Delegation
from thena.graph.tools import Tool
from thena.layers.plugins import through
from thena.runner.frames import CallFrame
from thena.runner.halts import Pause
from thena.runner.invocation import failure, invoke
from thena.runner.place import Node
from thena.runner.transcript import NOT_RUN
from thena.schema.shape import Mismatch
from thena.text import as_text
from thena.values.messages import ToolCall, ToolResult

OUTCOME_UNKNOWN = failure(wording.OUTCOME_UNKNOWN)


class Call:
    """One of a turn's calls. Hooks and plugins get copies, so `asked` stays as the model said."""

    __slots__ = ("agent", "asked", "frame", "node")

    def __init__(self, agent: Agent[Any], turn: Node, index: int, asked: ToolCall) -> None:
        self.agent, self.asked = agent, asked
        self.node = turn.child(f"tool{index}", "tool", asked.name)
        self.frame = self.node.keep(CallFrame())

    @property
    def result(self) -> ToolResult:
        """The final result, or what stands for it if the call was cut short."""
        if self.frame.final and self.frame.result:
            return self.frame.result
        return OUTCOME_UNKNOWN if self.frame.started else NOT_RUN

    async def run(self) -> None:
        """Bring the call to its final result, which is left in the frame."""
        asked, node, frame, journal = self.asked, self.node, self.frame, self.node.shared.journal
        if frame.final:
            return
        if node.shared.emit:
            node.record.update(call_id=asked.id, arguments=asked.arguments, source=asked.source)
        with node:
            if frame.result is None:
                frame.result = await self._attempt()
                if journal:
                    journal.note_effect()
            if self.agent.after_tool:
                frame.result = await self._after_tool(frame.result)
            frame.final = True
            if node.shared.emit:
                node.record.update(result=frame.result.content, is_error=frame.result.is_error)
                node.status = "error" if frame.result.is_error else "ok"
        if journal:
            journal.save_soon()

    async def _attempt(self) -> ToolResult:
        agent, tool = self.agent, self.agent._tools.get(self.asked.name)
        if tool is None or self.asked.error:
            return _not_callable(agent, self.asked)
        if self.frame.started and not (tool.idempotent or isinstance(tool.fn, Delegation)):
            return OUTCOME_UNKNOWN
        if isinstance(keywords := _validated(tool, self.asked), ToolResult):
            return keywords
        # A call that has met a guard stays guarded, even if the graph has since dropped it.
        has_hook = agent.before_tool or agent.after_tool
        if self.frame.call or has_hook or tool.approval or self.node.shared.tool_plugins:
            return await self._guarded(tool, _as_validated(self.asked, keywords))
        return await invoke(agent, tool, keywords, self.node, self.frame)

    async def _guarded(self, tool: Tool[..., Any], valid: ToolCall) -> ToolResult:
        """The way to the tool when a hook, a person or a plugin has a say."""
        node, frame = self.node, self.frame
        if frame.call is None:
            if isinstance(chosen := await self._before_tool(deepcopy(valid)), ToolResult):
                return chosen
            _refuse_renaming("before_tool", tool, chosen)
            frame.call = replace(valid, arguments=chosen.arguments)
        if isinstance(keywords := _validated(tool, frame.call), ToolResult):
            return keywords
        call = _as_validated(frame.call, keywords)
        if call.arguments != valid.arguments:
            node.record["arguments"] = call.arguments
        if frame.needs_approval is None:
            frame.needs_approval = await self._needs_approval(tool, call)
        if frame.needs_approval and (denial := self._denial(call)):
            return denial

        async def innermost(passed: ToolCall) -> ToolResult:
            _refuse_renaming("A plugin", tool, passed)
            if isinstance(keywords := _validated(tool, passed), ToolResult):
                return keywords
            passed = _as_validated(passed, keywords)
            changed = passed.arguments != call.arguments
            if changed and (frame.needs_approval or await self._needs_approval(tool, passed)):
                return failure(wording.CHANGED_AFTER_APPROVAL)
            if changed:
                node.record["arguments"] = passed.arguments
            return await invoke(self.agent, tool, keywords, node, frame)

        return await through(node.shared.tool_plugins, node, deepcopy(call), innermost, ToolResult)

    async def _before_tool(self, call: ToolCall) -> ToolCall | ToolResult:
        hook = self.agent.before_tool
        chosen = await self.node.call("before_tool", hook, call) if hook else None
        if not isinstance(chosen, ToolCall | ToolResult | None):
            raise DefinitionError(
                f"agent {self.agent.name!r}: before_tool must return a ToolCall, a ToolResult or "
                f"None, not {type(chosen).__name__}."
            )
        return chosen or call

    async def _needs_approval(self, tool: Tool[..., Any], call: ToolCall) -> bool:
        if callable(tool.approval):
            return bool(await self.node.call("approval", tool.approval, deepcopy(call)))
        return tool.approval

    def _denial(self, call: ToolCall) -> ToolResult | None:
        """What the model reads if the call was denied. An undecided call pauses the run."""
        if not self.node.run.can_pause:
            raise DefinitionError(
                f"tool {call.name!r} needs approval inside ctx.run, where your own coroutine "
                "can't be resumed. Reach it through as_tool or as a step instead."
            )
        decision = self.node.shared.ledger.decisions.get(call.id)
        if decision is None:
            raise Pause([call])
        self.node.record["approved"] = decision is True
        if decision is True:
            return None
        return failure(wording.DENIED.format(reason=decision or "").strip())

    async def _after_tool(self, result: ToolResult) -> ToolResult:
        call = deepcopy(self.frame.call or self.asked)
        match await self.node.call("after_tool", self.agent.after_tool, call, result):
            case None:
                return result
            case str(text):
                return ToolResult(text, result.is_error)
            case ToolResult() as chosen:
                return chosen
        raise DefinitionError(
            f"agent {self.agent.name!r}: after_tool must return a string, a ToolResult or None."
        )


def _not_callable(agent: Agent[Any], call: ToolCall) -> ToolResult:
    names = ", ".join(agent._tools)
    if not names:
        return failure(wording.NO_TOOLS.format(name=call.name))
    if call.error:
        return failure(wording.BROKEN_CALL.format(problem=call.error, tools=names))
    return failure(wording.UNKNOWN_TOOL.format(name=call.name, tools=names))


def _refuse_renaming(who: str, tool: Tool[..., Any], call: ToolCall) -> None:
    if call.name != tool.name:
        raise DefinitionError(
            f"{who} renamed a call of {tool.name!r} to {call.name!r}, but only its arguments "
            "can be replaced. To keep the tool from running, return a ToolResult."
        )


def _validated(tool: Tool[..., Any], call: ToolCall) -> dict[str, Any] | ToolResult:
    """The tool's keyword arguments, or what to tell the model about them."""
    try:
        return tool.bind(call.arguments)
    except Mismatch as problem:
        details = {"name": tool.name, "problem": problem, "schema": as_text(tool.schema)}
        return failure(wording.INVALID_ARGUMENTS.format_map(details))


def _as_validated(call: ToolCall, keywords: dict[str, Any]) -> ToolCall:
    """The call with its numbers and booleans as the tool gets them, so a guard sees 3, not "3"."""
    exact = {
        name: value
        for name, value in keywords.items()
        if name in call.arguments and type(value) in (int, float, bool)
    }
    return replace(call, arguments=call.arguments | exact)
