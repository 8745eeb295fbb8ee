"""A reply while it arrives. A whole body is read as a stream of one event."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import Any

import msgspec

from thena import wording
from thena.providers.base import ChatRequest, Finish, Reply
from thena.providers.http.faults import UNREADABLE
from thena.values.budget import Usage
from thena.values.messages import ToolCall

_MAX_DEPTH = 100
_NESTING = {dict, list}
_decode_arguments = msgspec.json.Decoder(dict[str, Any] | None).decode


class Draft(ABC):
    """What one response has said so far. Each protocol adds how to read its events.

    Attributes:
        finish: Set once the server has said why the model stopped, which makes the reply whole.
        ended: Whether the server has sent its last event.
    """

    decoder: msgspec.json.Decoder[Any]
    finish: Finish | None = None
    ended = False
    usage: Usage | None = None
    model: str | None = None

    def __init__(self, request: ChatRequest) -> None:
        self.tools = request.tools
        self.on_text = request.on_text
        self.on_reasoning = request.on_reasoning
        self.texts: list[str] = []
        self.thoughts: list[str] = []

    @abstractmethod
    def take(self, event: Any) -> None:
        """Add one event, as `decoder` gave it. An error in it raises `Fault`."""

    @abstractmethod
    def calls(self) -> list[ToolCall]:
        """The tool calls of the finished reply."""

    def opaque(self) -> Any:
        """What the server needs back, besides the text and the calls."""
        return None

    def end(self) -> None:
        """Note the `[DONE]` line."""
        self.ended = True

    def say(self, text: str) -> None:
        """Add a piece of the text."""
        self.texts.append(text)
        if self.on_text is not None:
            self.on_text(text)

    def think(self, text: str) -> None:
        """Add a piece of the reasoning."""
        self.thoughts.append(text)
        if self.on_reasoning is not None:
            self.on_reasoning(text)

    @property
    def heard(self) -> bool:
        """Whether a listener has had a part of this reply, which a retry would repeat."""
        return bool((self.on_text and self.texts) or (self.on_reasoning and self.thoughts))

    def call(self, id: str | None, name: str | None, arguments: Any) -> ToolCall:
        """A call whose arguments came as an object or as JSON text. Others make a broken call."""
        id, name = id or "", name or wording.UNNAMED_TOOL
        try:
            if isinstance(arguments, str):
                arguments = _decode_arguments(arguments.strip() or "{}")
            elif not isinstance(arguments, dict | None):
                arguments = msgspec.convert(arguments, dict)
        except UNREADABLE as problem:
            if isinstance(problem, RecursionError):
                return ToolCall(id, name, {}, error=wording.TOO_LARGE)
            error = wording.CUT_OFF if self.finish == "length" else wording.NOT_JSON
            return ToolCall(id, name, {}, error=error.format(problem=problem))
        if arguments and _is_too_deep(arguments):
            return ToolCall(id, name, {}, error=wording.TOO_LARGE)
        return ToolCall(id, name, arguments or {})

    def reply(self) -> Reply:
        """The finished reply. A refusal may stop anywhere, so its calls are dropped."""
        return Reply(
            "".join(self.texts),
            tool_calls=() if self.finish == "refusal" else tuple(self.calls()),
            usage=self.usage,
            finish=self.finish or "stop",
            reasoning="".join(self.thoughts),
            opaque=self.opaque(),
            model=self.model or None,
        )


def _is_too_deep(arguments: dict[str, Any]) -> bool:
    """Whether arguments nest so far that a server might refuse them in the history."""
    values: Collection[Any] = arguments.values()
    for _ in range(_MAX_DEPTH):
        if _NESTING.isdisjoint(map(type, values)):
            return False
        nested = (value for value in values if type(value) in _NESTING)
        values = [inner for v in nested for inner in (v.values() if type(v) is dict else v)]
    return True
