"""The one reading of a run's events, as scenes."""

from collections.abc import Iterator, Mapping
from itertools import count
from os import urandom
from typing import Any

from thena.events import Event, NodeFinished, NodeStarted, ReasoningDelta, TextDelta
from thena.graph.agents import Agent
from thena.graph.as_tool import Delegation, walk
from thena.graph.tools import Tool
from thena.integrations.front_ends.media import Showcase
from thena.integrations.front_ends.requests import Request
from thena.integrations.front_ends.scenes import (
    Called,
    Closed,
    Ended,
    ModelCall,
    Opened,
    Returned,
    Said,
    Scene,
    Step,
    Voice,
    Waiting,
    ticket_of,
)
from thena.prefixes import down_to
from thena.values.questions import Question

_RESULTS = {"ok": "The call ended.", "denied": "The call was denied.", "failed": "The call failed."}


class Reading:
    """Turns one run's events into scenes.

    Args:
        agents: The agent of each turn so far, by its path.
        waited: What the run had paused for, by the path of each call.
        request: Tells which calls and results the client holds.
        showcase: Has the media of each result. A run that is not read needs none.
    """

    def __init__(
        self,
        run_id: str,
        agents: Mapping[str, Agent[Any]],
        waited: Mapping[str, Question],
        request: Request,
        showcase: Showcase | None = None,
    ) -> None:
        self._showcase = showcase
        self._run_id, self._agents, self._waited = run_id, agents, waited
        self._known, self._answered = request.known, request.results
        self._shown = set(request.known if request.is_continued else ())
        # The calls that go on from before the pause: those that waited, and those around them.
        self._resumed = {outer for path in waited for outer in down_to(path)}
        prefix = urandom(8).hex()  # A resumed run must not use an id again.
        self._ids = (f"{prefix}-{number}" for number in count(1))
        self._open: dict[str, Opened] = {}
        self._calls: dict[str, Called] = {}
        self._quiet: set[str] = set()  # The paths of calls whose result is not to be shown.
        self._unspoken: object = None  # The latest output, if a function made it.
        self._made: set[str] = set()  # Every function's output, of which `each` makes a list.
        self._spoken: object = None  # The latest that an agent has shown.
        self._last_each = ""  # Its path, if no other step has given an output since.
        self.ends_unspoken = self.ends_on_function = False

    def scenes(self, event: Event) -> Iterator[Scene]:
        match event:
            case TextDelta():
                yield from self._said(event, "text")
            case ReasoningDelta():
                yield from self._said(event, "reasoning")
            case NodeStarted(kind="tool"):
                yield from self._tool_started(event)
            case NodeFinished(kind="tool"):
                yield from self._tool_finished(event)
            case NodeStarted(kind="chat"):
                yield ModelCall()
            case NodeStarted(parent=str()):
                yield Step(event.path, has_ended=False)
            case NodeFinished():
                yield from self._finished(event)

    def whole(self, agent: str, text: str) -> Iterator[Scene]:
        """A message that no model streamed."""
        id = next(self._ids)
        yield from (Opened(id, "text", agent), Said(id, "text", text), Closed(id, "text"))

    def paused(self, pending: Mapping[str, Question]) -> Ended:
        waiting = []
        for path, question in pending.items():
            call, ticket = question.call, ticket_of(self._run_id, question.call.id)
            id = ticket if question.kind == "ask" else self._id_of(path, call.id)
            shown = Called(id, call.name, call.arguments)
            waiting.append(Waiting(shown, ticket, question, id not in self._shown))
        return Ended("paused", waiting)

    def _said(self, delta: TextDelta | ReasoningDelta, voice: Voice) -> Iterator[Scene]:
        opened = self._open.get(delta.path)
        if opened is None or opened.voice != voice:
            yield from self._close(delta.path)
            opened = self._open[delta.path] = Opened(next(self._ids), voice, delta.agent)
            yield opened
        yield Said(opened.id, voice, delta.text)

    def _close(self, path: str) -> Iterator[Scene]:
        if opened := self._open.pop(path, None):
            yield Closed(opened.id, opened.voice)

    def _finished(self, node: NodeFinished) -> Iterator[Scene]:
        yield from self._close(node.path)
        output = node.data.get("output")
        if node.kind == "agent" and self._agents[node.path].stream is not False:
            self._spoken = output
        elif node.kind == "function" and output is not None and "question" not in node.data:
            self._unspoken = output
            self._made.add(repr(output))
        if node.kind in ("agent", "function", "parallel", "each"):
            self._last_each = node.path if node.kind == "each" else ""
        if node.kind in ("agent", "function"):
            self.ends_on_function = node.kind == "function" and output is not None
        if "/" not in node.path:
            self.ends_unspoken = output not in (None, self._spoken) and self._is_made(output)
        elif node.kind != "chat":
            yield Step(node.path, has_ended=True)

    def _is_made(self, output: object) -> bool:
        """Whether code made the run's output, and so no agent, which may be a quiet one."""
        items = output if isinstance(output, list) else []
        if output == self._unspoken or (items and self._made >= {*map(repr, items)}):
            return True
        # No event has what `on_error` gave an item, or the agents from before a pause.
        path = self._last_each
        has_agent = self._waited or any(turn.startswith(f"{path}/") for turn in self._agents)
        return bool(items and path) and not has_agent

    def _id_of(self, path: str, call_id: str) -> str:
        """The call's own id, unless another has it: only those in a thread's history differ."""
        ticket, turn = ticket_of(self._run_id, call_id), path.rpartition("/")[0]
        is_nested = any(part[0].isalpha() for part in turn.split("/")[1:] if part)
        is_taken = call_id in self._known and path not in self._resumed
        return ticket if is_nested or is_taken or ticket in self._known else call_id

    def _tool_started(self, node: NodeStarted) -> Iterator[Scene]:
        """Hold back a call that may wait, since a person must be shown it as it will run."""
        agent, waited = self._agents[node.parent or ""], self._waited.get(node.path)
        if agent.stream is False and not waited:
            return
        id = self._id_of(node.path, waited.call.id if waited else node.data["call_id"])
        call = self._calls[node.path] = Called(id, node.name, node.data["arguments"])
        if _is_quiet(tool := agent._tools.get(node.name)):
            self._quiet.add(node.path)
        if tool and not (tool.approval or tool.external or waited):
            yield from self._show(call)

    def _tool_finished(self, node: NodeFinished) -> Iterator[Scene]:
        call, data = self._calls.pop(node.path, None), node.data
        if call is None or node.status == "paused":
            return
        if call.id in self._answered and node.path in self._waited:
            return
        yield from self._show(Called(call.id, call.name, data.get("arguments", call.arguments)))
        if node.status == "ok" and node.path in self._quiet:
            yield Returned(call.id, "ok", _RESULTS["ok"])
        elif node.status == "ok":
            assert self._showcase
            yield self._showcase.result(call.id, node.path, data["result"])
        else:  # The result may quote an exception.
            outcome: Any = "denied" if data.get("approved") is False else "failed"
            yield Returned(call.id, outcome, _RESULTS[outcome])

    def _show(self, call: Called) -> Iterator[Scene]:
        if call.id not in self._shown:
            self._shown.add(call.id)
            yield call


def _is_quiet(tool: Tool[..., Any] | None) -> bool:
    """Whether the tool's result may be the text of an agent with `stream=False`."""
    steps = walk(tool.fn.step) if tool and isinstance(tool.fn, Delegation) else ()
    return any(isinstance(step, Agent) and step.stream is False for step in steps)
