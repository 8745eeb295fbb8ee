"""A run as a person may see it: the one reading of its events, which each protocol spells."""

from collections.abc import Iterator, Mapping
from itertools import count
from os import urandom
from typing import Any, Literal, TypeAlias

from msgspec import Struct

from thena.events import Event, NodeFinished, NodeStarted, ReasoningDelta, TextDelta
from thena.graph.agents import Agent
from thena.values.questions import Question

Voice: TypeAlias = Literal["text", "reasoning"]

_SHORTFALLS = {
    "unanswered": "The run ended without an answer.",
    "truncated": "The answer was cut off by the token limit.",
    "exhausted": "The run reached its limit before it had an answer.",
    "stopped": "The run was stopped.",
    "over_budget": "The run ran out of budget.",
    "cancelled": "The run was cancelled.",
    "failed": "The run failed.",
}
_RESULTS = {"denied": "The call was denied.", "failed": "The call failed."}


class Step(Struct):
    path: str
    has_ended: bool


class ModelCall(Struct):
    """A model is about to reply."""


class Opened(Struct):
    id: str
    voice: Voice
    agent: str


class Said(Struct):
    id: str
    voice: Voice
    text: str


class Closed(Struct):
    id: str
    voice: Voice


class Called(Struct):
    id: str
    name: str
    arguments: dict[str, Any]


class Returned(Struct):
    id: str
    outcome: Literal["ok", "denied", "failed"]
    text: str


class Waiting(Struct):
    """A pending call, with its true arguments.

    Attributes:
        ticket: What an answer must name. A call's own id may recur in another run or thread.
        is_new: Whether the client has yet to be shown the call.
    """

    call: Called
    ticket: str
    question: Question
    is_new: bool


class Ended(Struct):
    status: str
    waiting: list[Waiting] = []

    @property
    def shortfall(self) -> str | None:
        return _SHORTFALLS.get(self.status)


Scene: TypeAlias = Step | ModelCall | Opened | Said | Closed | Called | Returned | Ended


def ticket_of(run_id: str, call_id: str) -> str:
    return f"{run_id}.{call_id}"


class Reading:
    """Turns one run's events into scenes.

    Args:
        agents: The agent of each turn so far, by its path.
        waited: What the run had paused for, by the path of each call.
        known: The ids of the calls that the client has been shown.
        answered: Those of them whose result it holds.
    """

    def __init__(
        self,
        run_id: str,
        agents: Mapping[str, Agent[Any]],
        waited: Mapping[str, Question],
        known: set[str],
        answered: set[str],
    ) -> None:
        self._run_id, self._agents, self._waited = run_id, agents, waited
        self._known, self._answered = known, answered
        prefix = urandom(8).hex()  # A resumed run must not use an id again.
        self._ids = (f"{prefix}-{number}" for number in count(1))
        self._open: dict[str, Opened] = {}
        self._calls: dict[str, Called] = {}
        self._unspoken: object = None  # The latest output, if a function made it.
        self._spoken: object = None  # The latest that an agent has shown.
        self.ends_unspoken = False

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
            waiting.append(Waiting(shown, ticket, question, id not in self._known))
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
        if "/" not in node.path:
            self.ends_unspoken = output is not None and output == self._unspoken != self._spoken
        elif node.kind != "chat":
            yield Step(node.path, has_ended=True)

    def _id_of(self, path: str, call_id: str) -> str:
        """A thread keeps its own calls' ids apart, but not those of its nested runs."""
        turn = path.rpartition("/")[0]
        is_nested = any(part[0].isalpha() for part in turn.split("/")[1:] if part)
        return ticket_of(self._run_id, call_id) if is_nested else call_id

    def _tool_started(self, node: NodeStarted) -> Iterator[Scene]:
        """Hold back a call that may wait, since a person must be shown it as it will run."""
        agent, waited = self._agents[node.parent or ""], self._waited.get(node.path)
        if agent.stream is False and not waited:
            return
        id = self._id_of(node.path, waited.call.id if waited else node.data["call_id"])
        call = self._calls[node.path] = Called(id, node.name, node.data["arguments"])
        tool = agent._tools.get(node.name)
        if tool and not (tool.approval or tool.external or waited):
            yield from self._show(call)

    def _tool_finished(self, node: NodeFinished) -> Iterator[Scene]:
        call, data = self._calls.pop(node.path, None), node.data
        if call is None or node.status == "paused":
            return
        if call.id in self._answered and node.path in self._waited:
            return
        yield from self._show(Called(call.id, call.name, data.get("arguments", call.arguments)))
        if node.status == "ok":
            yield Returned(call.id, "ok", data["result"])
        else:  # The result may quote an exception.
            outcome: Any = "denied" if data.get("approved") is False else "failed"
            yield Returned(call.id, outcome, _RESULTS[outcome])

    def _show(self, call: Called) -> Iterator[Scene]:
        if call.id not in self._known:
            self._known.add(call.id)
            yield call
