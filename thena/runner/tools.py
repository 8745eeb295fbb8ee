"""One tool call: validate, `before_tool`, approval, plugins, budget, the tool, `after_tool`.

Whatever goes wrong with the call itself is an observation: a result that tells the model.
"""

from collections.abc import Callable
from copy import deepcopy
from typing import Any, TypeVar

from msgspec import Struct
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
from thena.schema.arguments import Vetted
from thena.schema.shape import Mismatch
from thena.text import as_text
from thena.values.messages import ToolCall, ToolResult

OUTCOME_UNKNOWN = failure(wording.OUTCOME_UNKNOWN)

Valid = TypeVar("Valid")


class ShownFrame(Struct, gc=False):
    shown: ToolCall | None = None  # As approval saw it, which is how the tool must get it.


class Call:
    """One of a turn's calls. Hooks and plugins get copies, so `asked` stays as the model said."""

    __slots__ = ("agent", "asked", "frame", "guards", "node")

    def __init__(self, agent: Agent[Any], turn: Node, index: int, asked: ToolCall) -> None:
        self.agent, self.asked = agent, asked
        self.node = turn.child(f"tool{index}", "tool", asked.name)
        self.frame = self.node.keep(CallFrame())
        self.guards = self.node.keep(ShownFrame())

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
        # A call that has met a guard stays guarded, even if the graph has since dropped it.
        has_hook = agent.before_tool or agent.after_tool
        if self.frame.call or has_hook or tool.approval or self.node.shared.tool_plugins:
            return await self._guarded(tool)
        if isinstance(keywords := self._checked(tool, tool.bind, self.asked), ToolResult):
            return keywords
        return await invoke(agent, tool, keywords, self.node, self.frame)

    def _checked(
        self, tool: Tool[..., Any], check: Callable[[dict[str, Any]], Valid], call: ToolCall
    ) -> Valid | ToolResult:
        """What `check` makes of the call's arguments, or what to tell the model about them."""
        try:
            return check(call.arguments)
        except Mismatch as mismatch:
            details = {"problem": mismatch.told(self.node.shared.redact), "name": tool.name}
            return failure(wording.INVALID_ARGUMENTS.format(**details, schema=as_text(tool.schema)))

    def _as_seen(self, vetted: Vetted) -> ToolCall:
        return replace(self.asked, arguments=deepcopy(vetted.seen))

    async def _settled(self, tool: Tool[..., Any]) -> Vetted | ToolResult:
        """The arguments after `before_tool`, which are the same again after a resume."""
        frame = self.frame
        if isinstance(first := self._checked(tool, tool.vet, self.asked), ToolResult):
            return first
        if frame.call is None:
            if isinstance(chosen := await self._before_tool(self._as_seen(first)), ToolResult):
                return chosen
            _refuse_renaming("before_tool", tool, chosen)
            frame.call = replace(self.asked, arguments=chosen.arguments)
        vetted = self._checked(tool, first.revised, frame.call)
        if (shown := self.guards.shown) and isinstance(vetted, Vetted):
            vetted = self._checked(tool, vetted.revised, shown)
        if isinstance(vetted, ToolResult):
            return vetted
        if shown and shown.arguments != vetted.seen:
            return failure(wording.CHANGED_AFTER_APPROVAL)
        self.guards.shown = self._as_seen(vetted)
        if vetted.seen != first.seen:
            self.node.record["arguments"] = vetted.seen
        return vetted

    async def _guarded(self, tool: Tool[..., Any]) -> ToolResult:
        """The way to the tool when a hook, a person or a plugin has a say."""
        node, frame = self.node, self.frame
        if isinstance(vetted := await self._settled(tool), ToolResult):
            return vetted
        if frame.needs_approval is None:
            frame.needs_approval = await self._needs_approval(tool, vetted)
        if frame.needs_approval and (denial := self._denial(self._as_seen(vetted))):
            return denial

        async def innermost(call: ToolCall) -> ToolResult:
            _refuse_renaming("A plugin", tool, call)
            if isinstance(passed := self._checked(tool, vetted.revised, call), ToolResult):
                return passed
            if passed.seen != vetted.seen:
                if frame.needs_approval or await self._needs_approval(tool, passed):
                    return failure(wording.CHANGED_AFTER_APPROVAL)
                node.record["arguments"] = passed.seen
            return await invoke(self.agent, tool, passed.keywords, node, frame)

        plugins = node.shared.tool_plugins
        return await through(plugins, node, self._as_seen(vetted), innermost, ToolResult)

    async def _before_tool(self, call: ToolCall) -> ToolCall | ToolResult:
        hook = self.agent.before_tool
        chosen = await self.node.call("before_tool", hook, call) if hook else None
        if not isinstance(chosen, ToolCall | ToolResult | None):
            raise DefinitionError(
                f"agent {self.agent.name!r}: before_tool must return a ToolCall, a ToolResult or "
                f"None, not {type(chosen).__name__}."
            )
        return chosen or call

    async def _needs_approval(self, tool: Tool[..., Any], vetted: Vetted) -> bool:
        if callable(tool.approval):
            return bool(await self.node.call("approval", tool.approval, self._as_seen(vetted)))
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
        call = deepcopy(self.guards.shown or self.frame.call or self.asked)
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
