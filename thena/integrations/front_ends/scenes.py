"""A run as a person may see it: the scenes that each protocol spells."""

from typing import Any, Literal, TypeAlias

from msgspec import Struct

from thena.values.media import Media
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
    "withdrawn": "The question got no answer, so the run was given up.",
}


class Step(Struct):
    path: str
    has_ended: bool


class ModelCall(Struct):
    """A model is about to reply."""


class Silence(Struct):
    """The client has been sent nothing for so long that a proxy may soon hang up."""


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
    media: list[Media] = []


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


Scene: TypeAlias = Step | ModelCall | Silence | Opened | Said | Closed | Called | Returned | Ended


def ticket_of(run_id: str, call_id: str) -> str:
    return f"{run_id}.{call_id}"


def call_id_of(ticket: str) -> str:
    return ticket.partition(".")[2]
