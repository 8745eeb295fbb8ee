"""One served tool. Each call is a run, which pauses while the client's user is asked."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from os import urandom
from time import monotonic
from typing import Any, NoReturn, TypeAlias

import anyio
from mcp import MCPError, types
from mcp.server import ServerRequestContext
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from thena import wording
from thena.app.app import App
from thena.checkpoints import MemoryCheckpoints
from thena.errors import BudgetExceededError, DecisionError, UnknownRunError
from thena.events import Event, NodeStarted
from thena.graph.agents import Agent
from thena.graph.as_tool import walk
from thena.graph.context import RunContext
from thena.graph.plugins import Plugin
from thena.graph.steps import Ask
from thena.graph.tools import Tool
from thena.integrations.mcp.answers import Output, refusal
from thena.integrations.mcp.forms import Unanswered, can_ask, decision_from, form_for
from thena.recording.masking.secrets import Redact
from thena.recording.masking.warnings import warn
from thena.runner.halts import Pause
from thena.runner.place import Place
from thena.runner.tools import call_tool
from thena.values.budget import Budget
from thena.values.messages import ToolCall, ToolResult
from thena.values.questions import Decisions, Question
from thena.values.results import Status

WAIT_SECONDS = 3600
_TRIES_TO_ANSWER = 3

Outcome: TypeAlias = types.CallToolResult | types.InputRequiredResult
_Request: TypeAlias = ServerRequestContext[Any]


@dataclass
class _Call:
    """A client's call, across the requests that it takes. It has `questions` while it is paused."""

    asked: ToolCall
    run_id: str = field(default_factory=lambda: urandom(12).hex())
    questions: dict[str, Question] = field(default_factory=dict)
    result: ToolResult | None = None
    started: asyncio.Queue[str | None] = field(default_factory=asyncio.Queue)
    progress: int = 0
    misfits: int = 0


class Served:
    """Answers the calls of one tool. Making one does no I/O."""

    def __init__(
        self,
        tool: Tool[..., Any],
        *,
        data: Any,
        budget: Budget | None,
        redact: Redact | None,
        plugins: Sequence[Plugin],
        **options: Any,
    ) -> None:
        self._name, self._redact, self._output = tool.name, redact, Output(tool)
        self._run_options: Any = {"data": data, "budget": budget}
        self._calls: dict[str, _Call] = {}
        self._expiries: dict[str, float] = {}  # Of the calls that wait for another request.
        self._agent = Agent(tool.name, _no_model, tools=[tool], tool_errors="raise", run=self._turn)
        self._app: App[Any] = App(
            self._agent,
            redact=redact,
            plugins=[*plugins, Plugin("mcp_progress", on_event=self._note)],
            # A store would refuse a graph whose state is not JSON, so only a pause gets one.
            checkpoints=MemoryCheckpoints() if _may_pause(self._agent) else None,
            **options,
        )
        self.listing = types.Tool(
            name=tool.name,
            description=tool.description,
            input_schema=tool.spec.schema,
            output_schema=self._output.schema,
            annotations=types.ToolAnnotations(idempotent_hint=True) if tool.idempotent else None,
        )

    async def answer(self, request: _Request, params: types.CallToolRequestParams) -> Outcome:
        """Start a call, or go on with the one that `params` holds the answers for."""
        await self._forget_expired()
        if params.request_state is None:
            call = _Call(ToolCall("mcp", self._name, params.arguments or {}))
            self._calls[call.run_id] = call
        elif self._expiries.pop(params.request_state, None):  # So an approval counts once.
            call = self._calls[params.request_state]
        else:
            return refusal(wording.MCP_NOT_WAITING)
        try:
            return await self._carry_out(call, request, params.input_responses or {})
        except Unanswered as reason:
            return refusal(str(reason))
        except BudgetExceededError:
            return refusal(wording.NO_ANSWER.format(name=self._name, status="over_budget"))
        except Exception as error:
            warn(f"The MCP tool {self._name!r} failed ({call.run_id}).", error, redact=self._redact)
            return refusal(wording.MCP_FAILED.format(name=self._name, run_id=call.run_id))
        finally:
            if call.run_id not in self._expiries:
                await self._forget(call.run_id)

    async def aclose(self) -> None:
        with anyio.CancelScope(shield=True):
            await self._app.aclose()

    async def _carry_out(self, call: _Call, request: _Request, replies: dict[str, Any]) -> Outcome:
        while True:
            decisions = {
                key: decision_from(replies[key], question)
                for key, question in call.questions.items()
                if key in replies
            }
            status: Status = "paused"
            try:
                status = await self._advance(call, decisions, request)
                call.misfits = 0
            except DecisionError:
                if not decisions:  # It is the graph's own.
                    raise
                call.misfits += 1
            if call.result:
                return self._output.of(call.result)
            if status != "paused":
                return refusal(wording.NO_ANSWER.format(name=self._name, status=status))
            if call.misfits == _TRIES_TO_ANSWER:
                return refusal(wording.MCP_UNFIT_ANSWER.format(name=self._name))
            waiting = ", ".join(sorted({one.call.name for one in call.questions.values()}))
            if not can_ask(request):
                return refusal(wording.MCP_CANNOT_ASK.format(names=waiting))
            forms = {key: form_for(question) for key, question in call.questions.items()}
            for form in forms.values() if call.misfits else ():
                form.message = wording.MCP_ASKED_AGAIN.format(message=form.message)
            if request.protocol_version in MODERN_PROTOCOL_VERSIONS:
                self._expiries[call.run_id] = monotonic() + WAIT_SECONDS
                asks: Any = {key: types.ElicitRequest(params=form) for key, form in forms.items()}
                return types.InputRequiredResult(input_requests=asks, request_state=call.run_id)
            elicit = partial(request.session.elicit_form, related_request_id=request.request_id)
            try:
                replies = {
                    key: await elicit(form.message, form.requested_schema)
                    for key, form in forms.items()
                }
            except MCPError:
                return refusal(wording.MCP_CANNOT_ASK.format(names=waiting))

    async def _advance(self, call: _Call, decisions: Decisions, request: _Request) -> Status:
        """Run to the end or to the next pause, and tell the client of each step on the way."""
        if call.questions:
            work = self._app.resume(call.run_id, decisions, **self._run_options)
        else:
            work = self._app.run(self._name, run_id=call.run_id, **self._run_options)
        # The SDK cancels again at every await, which would cut the run's cleanups short.
        task = asyncio.create_task(work)
        task.add_done_callback(lambda _: call.started.put_nowait(None))
        try:
            while (step := await call.started.get()) is not None:
                call.progress += 1
                await request.session.report_progress(call.progress, message=step)
        finally:
            task.cancel()
            with anyio.CancelScope(shield=True):
                await asyncio.gather(task, return_exceptions=True)
        return "cancelled" if task.cancelled() else task.result().status

    async def _turn(self, _: str, ctx: RunContext[Any]) -> str:
        """The client's call goes the way of a model's: validation, approval, plugins, timeout."""
        call, at = self._calls[ctx.run_id], ctx._position
        assert isinstance(at, Place)
        work = partial(call_tool, self._agent, None)
        try:
            result: ToolResult = await at.child("tool0", "tool", self._name).do(
                "tool", work, call.asked
            )
        except Pause as pause:
            call.questions = {question.call.id: question for question in pause.calls.values()}
            raise
        call.result = result
        return result.content

    def _note(self, event: Event) -> None:
        if isinstance(event, NodeStarted) and event.kind in ("agent", "tool", "function"):
            is_own_turn = event.kind == "agent" and event.path.count("/") == 1
            if not is_own_turn:
                self._calls[event.run_id].started.put_nowait(event.name)

    async def _forget_expired(self) -> None:
        while (oldest := next(iter(self._expiries), None)) and self._expiries[oldest] < monotonic():
            del self._expiries[oldest]
            await self._forget(oldest)

    async def _forget(self, run_id: str) -> None:
        del self._calls[run_id]
        if store := self._app.checkpoints:
            with anyio.CancelScope(shield=True), suppress(UnknownRunError):
                await store.delete(run_id)


def _no_model(_: RunContext[Any]) -> NoReturn:
    raise AssertionError("The client chooses the call, so no model is asked.")


def _may_pause(root: Agent[Any]) -> bool:
    def waits(agent: Agent[Any]) -> bool:
        return callable(agent.tools) or any(t.approval or t.external for t in agent._tools.values())

    return any(isinstance(s, Ask) or (isinstance(s, Agent) and waits(s)) for s in walk(root))
