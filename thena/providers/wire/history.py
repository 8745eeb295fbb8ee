"""A history on its way to a server: cut into rounds, made safe to send, and encoded once."""

from collections.abc import Callable, Sequence
from hashlib import blake2s
from typing import Any, TypeAlias

from msgspec import Raw, Struct
from msgspec.structs import replace

from thena import wording
from thena.prefixes import extends, shared_prefix
from thena.providers.base import is_tool_name
from thena.providers.http.encoding import encode
from thena.providers.wire.attachments import with_documents_as_text
from thena.text import encodable
from thena.values.messages import Message, ToolCall

TakesId: TypeAlias = Callable[[str, Message], object]


class Round(Struct):
    """An assistant message, and all that follows it up to the next. Text files are in its text.

    Attributes:
        assistant: Missing from the round that opens a conversation.
        results: The answers to its calls.
        user: The user's messages as one, since many chat templates insist on alternation.
    """

    assistant: Message | None
    results: list[Message]
    user: Message | None


class SentHistory:
    """What one provider has been sent of one history, so that a request encodes only the rest."""

    def __init__(self, write: Callable[[Round], list[Any]], takes_id: TakesId) -> None:
        self._write, self._takes_id = write, takes_id
        self._messages: tuple[Message, ...] = ()
        self._encoded: list[Raw] = []  # The items of each round, with commas between them.
        self._ends = [(0, 0)]  # Where each round ends, among the messages and among those.

    def items(self, messages: tuple[Message, ...]) -> list[Any]:
        """The items for `messages`, which hold no system message, to put in a JSON array."""
        earlier, ends, encoded = self._messages, self._ends, self._encoded
        shared = len(earlier) if extends(messages, earlier) else shared_prefix(earlier, messages)
        count = len(messages)
        while (start := ends[-1][0]) > shared or (
            0 < start < count and messages[start].role != "assistant"  # That round goes on.
        ):
            ends.pop()
            del encoded[ends[-1][1] :]
        self._messages = ()  # In case writing fails halfway.
        for end in range(start + 1, count + 1):
            if end == count or messages[end].role == "assistant":
                if items := self._write(_round(messages[start:end], self._takes_id)):
                    encoded.append(Raw(encode(items)[1:-1]))
                ends.append((end, len(encoded)))
                start = end
        self._messages = messages
        return encoded.copy()


def _round(messages: Sequence[Message], takes_id: TakesId) -> Round:
    first = messages[0]
    assistant = first if first.role == "assistant" else None
    results: list[Message] = []
    spoken: list[Message] = []
    for message in messages[1:] if assistant else messages:
        if message.files:
            message = with_documents_as_text(message)
        (results if message.role == "tool" else spoken).append(message)
    if len(spoken) > 1:
        text = "\n\n".join(each.content for each in spoken if each.content)
        images = [image for each in spoken for image in each.images]
        spoken = [Message("user", text, images=images, files=[f for m in spoken for f in m.files])]
    round = Round(assistant, results, spoken[0] if spoken else None)
    for call in first.tool_calls if assistant else ():
        if not (takes_id(call.id, first) and is_tool_name(call.name)):
            return _made_safe(round, first, takes_id)
    return round


def _made_safe(round: Round, assistant: Message, takes_id: TakesId) -> Round:
    """The same calls and results, under ids and names that the server takes."""

    def safe_id(id: str) -> str:
        # Nine letters and digits are the one form that every server takes.
        return id if takes_id(id, assistant) else blake2s(encodable(id).encode()).hexdigest()[:9]

    def safe_call(call: ToolCall) -> ToolCall:
        name = call.name if is_tool_name(call.name) else wording.UNNAMED_TOOL
        return replace(call, id=safe_id(call.id), name=name)

    calls = tuple(map(safe_call, assistant.tool_calls))
    results = [replace(m, tool_call_id=safe_id(m.tool_call_id or "")) for m in round.results]
    return Round(replace(assistant, tool_calls=calls), results, round.user)
