"""The history as a server accepts it."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from thena.errors import DefinitionError
from thena.values import wording
from thena.values.messages import Message, ToolCall, ToolResult

_NOT_RUN = ToolResult(wording.NOT_RUN, is_error=True)


def result_message(call: ToolCall, result: ToolResult, agent: str | None = None) -> Message:
    return Message(
        "tool",
        result.content,
        agent=agent,
        tool_call_id=call.id,
        name=call.name,
        is_error=result.is_error,
    )


def paired(messages: Iterable[Message]) -> Iterator[Message]:
    """The messages, with a result for every call and no result without one.

    The runner never separates them, but a user may, by cutting or editing a history.
    """
    waiting: list[ToolCall] = []
    for message in messages:
        if type(message) is not Message:
            raise DefinitionError(f"A history holds Messages, not {type(message).__name__}.")
        if message.role != "tool":
            for call in waiting:
                yield result_message(call, _NOT_RUN)
            waiting = list(message.tool_calls)
            yield message
            continue
        for call in waiting:
            if call.id == message.tool_call_id:
                waiting.remove(call)
                yield message
                break
    for call in waiting:
        yield result_message(call, _NOT_RUN)


class Transcript:
    """Prepares one conversation for one provider, and on each turn only what is new in it.

    Servers take a trailing assistant message as text to continue, or refuse it, and some refuse
    two in a row. So each gets the cue after it, where it stays, which keeps prompt caches valid.
    """

    __slots__ = ("_cue", "_notes", "_origin", "_prepared", "_seen")

    def __init__(self, origin: str, cue: str) -> None:
        self._origin, self._cue = origin, Message("user", cue)
        self._seen: tuple[Message, ...] = ()
        self._prepared: list[Message] = []
        self._notes: list[Message] = []  # System messages inside the history.

    def prepare(self, messages: tuple[Message, ...]) -> tuple[Message, ...]:
        has_head = bool(messages) and getattr(messages[0], "role", None) == "system"
        head, body = messages[:has_head], messages[has_head:]
        if body[: len(self._seen)] != self._seen:
            self._seen, self._prepared, self._notes = (), [], []
        for message in paired(body[len(self._seen) :]):
            self._add(message)
        self._seen = body
        if self._notes:
            head = (Message("system", "\n\n".join(one.content for one in (*head, *self._notes))),)
        if not self._prepared or self._prepared[-1].role == "assistant":
            return (*head, *self._prepared, self._cue)
        return (*head, *self._prepared)

    def _add(self, message: Message) -> None:
        if message.role == "system":
            self._notes.append(message)
            return
        if message.role == "assistant":
            if not message.tool_calls and not message.content.strip():
                return
            if self._prepared and self._prepared[-1].role == "assistant":
                self._prepared.append(self._cue)
            if message.origin not in (None, self._origin):
                message = replace(message, reasoning="", opaque=None, origin=None)
        self._prepared.append(message)
