"""The history as a server accepts it."""

from collections.abc import Sequence
from functools import lru_cache

from msgspec.structs import replace

from thena import wording
from thena.errors import DefinitionError
from thena.prefixes import extends, shared_prefix
from thena.values.messages import Message, ToolCall, ToolResult

NOT_RUN = ToolResult(wording.NOT_RUN, is_error=True)


def result_message(call: ToolCall, result: ToolResult, agent: str | None = None) -> Message:
    return Message(
        "tool",
        result.content,
        agent=agent,
        images=result.images,
        files=result.files,
        tool_call_id=call.id,
        name=call.name,
        is_error=result.is_error,
    )


def paired(messages: Sequence[Message]) -> list[Message]:
    """The messages, with a result for every call and no result without one.

    The runner never separates them, but a user may, by cutting or editing a history.
    """
    kept: list[Message] = []
    waiting: list[ToolCall] = []
    for message in messages:
        if type(message) is not Message:
            raise DefinitionError(f"A history holds Messages, not {type(message).__name__}.")
        if (message.images or message.files) and message.role not in ("user", "tool"):
            raise DefinitionError(
                f"A history's {message.role} message has images or files, which no model takes "
                "there. Put them in a user message."
            )
        if message.role != "tool":
            for call in waiting:
                kept.append(result_message(call, NOT_RUN))
            waiting = [*message.tool_calls]
            kept.append(message)
            continue
        for call in waiting:
            if call.id == message.tool_call_id:
                waiting.remove(call)
                kept.append(message)
                break
    for call in waiting:
        kept.append(result_message(call, NOT_RUN))
    return kept


@lru_cache(maxsize=256)
def _as_message(cue: str) -> Message:
    """One object for all transcripts, since histories are compared by identity first."""
    return Message("user", cue)


class Transcript:
    """Prepares one conversation for one provider, and on each turn only what is new in it.

    Servers take a trailing assistant message as text to continue, or refuse it, and some refuse
    two in a row. So each gets the cue after it, where it stays, which keeps prompt caches valid.
    """

    def __init__(self, origin: str, cue: str) -> None:
        self._origin, self._cue = origin, _as_message(cue)
        self._given: tuple[Message, ...] = ()  # The last request's messages,
        self._sent: tuple[Message, ...] = ()  # and what became of them.
        self._seen: tuple[Message, ...] = ()  # The last history that had to be gone through.
        self._prepared: list[Message] = []
        self._notes: list[Message] = []  # System messages inside the history.
        self._marks = [(0, 0, 0)]  # The lengths of those three after each turn, to go back to.

    def prepare(self, messages: tuple[Message, ...]) -> tuple[Message, ...]:
        given, sent = self._given, self._sent
        if self._prepared and extends(messages, given) and self._is_turn(messages[len(given) :]):
            sent = messages if sent is given else sent + messages[len(given) :]
        elif (sent := self._mended(messages)) == messages:
            sent = messages
        self._given, self._sent = messages, sent
        return sent

    def _is_turn(self, new: tuple[Message, ...]) -> bool:
        """Whether these are a reply's calls and then their results, which go as they are."""
        reply = new[0] if new else None
        if type(reply) is not Message or not 0 < len(reply.tool_calls) == len(new) - 1:
            return False
        for index, call in enumerate(reply.tool_calls, 1):
            one = new[index]
            if type(one) is not Message or one.role != "tool" or one.tool_call_id != call.id:
                return False
        is_odd = reply.role != "assistant" or reply.images or reply.files
        return not is_odd and reply.origin in (None, self._origin)

    def _mended(self, messages: tuple[Message, ...]) -> tuple[Message, ...]:
        has_head = getattr(messages and messages[0], "role", None) == "system"
        head, body, prepared = messages[:has_head], messages[has_head:], self._prepared
        kept = len(self._seen) if extends(body, self._seen) else shared_prefix(self._seen, body)
        self._go_back(kept, body)
        for message in paired(body[self._marks[-1][0] :]):
            if message.role == "assistant":
                self._add_reply(message)
            else:
                (self._notes if message.role == "system" else prepared).append(message)
        self._seen = body
        self._marks.append((len(body), len(prepared), len(self._notes)))
        if self._notes:
            head = (Message("system", "\n\n".join(one.content for one in (*head, *self._notes))),)
        if not prepared or prepared[-1].role == "assistant":
            return (*head, *prepared, self._cue)
        return (*head, *prepared)

    def _go_back(self, kept: int, body: tuple[Message, ...]) -> None:
        """Forget the turns from the one in which the history was edited, or merged with another.

        A turn that a result now follows is forgotten too, since it may be of one of its calls.
        """
        while (end := self._marks[-1][0]) > kept or (
            0 < end < len(body) and getattr(body[end], "role", None) == "tool"
        ):
            self._marks.pop()
        _, prepared, noted = self._marks[-1]
        del self._prepared[prepared:], self._notes[noted:]

    def _add_reply(self, message: Message) -> None:
        if not message.tool_calls and not message.content.strip():
            return
        if self._prepared and self._prepared[-1].role == "assistant":
            self._prepared.append(self._cue)
        if message.origin and message.origin != self._origin:
            message = replace(message, reasoning="", opaque=None, origin=None)
        self._prepared.append(message)
