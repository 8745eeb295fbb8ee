"""A history on its way to a server: cut into rounds, made safe to send, and encoded once."""

import re
from base64 import b64encode
from collections.abc import Callable, Sequence
from hashlib import blake2s
from typing import Any, TypeAlias

from msgspec import Raw, Struct
from msgspec.structs import replace

from thena import wording
from thena.prefixes import shared_prefix
from thena.providers.http.encoding import encode
from thena.values.media import Image
from thena.values.messages import Message, ToolCall

TakesId: TypeAlias = Callable[[str, Message], bool]

_is_tool_name = re.compile(r"[a-zA-Z0-9_-]{1,64}").fullmatch


class Round(Struct):
    """An assistant message, and all that follows it up to the next.

    Attributes:
        assistant: Missing from the round that opens a conversation.
        results: The answers to its calls.
        user: The user's messages as one, since many chat templates insist on alternation.
    """

    assistant: Message | None
    results: list[Message]
    user: Message | None


class SentHistory:
    """What one provider has been sent of one history, so that a request encodes only the rest.

    `write` gives a round as items of the protocol's JSON. `takes_id` says whether the server
    takes the id of a call in a message as it is.
    """

    __slots__ = ("_encoded", "_messages", "_offsets", "_takes_id", "_write")

    def __init__(self, write: Callable[[Round], list[Any]], takes_id: TakesId) -> None:
        self._write, self._takes_id = write, takes_id
        self._messages: tuple[Message, ...] = ()
        self._encoded = bytearray()  # A comma and then its JSON, for each item.
        self._offsets = [0]  # By the index of a round's first message, where its items start.

    def items(self, messages: tuple[Message, ...]) -> list[Any]:
        """The items for `messages`, which hold no system message, to put in a JSON array."""
        start = shared_prefix(self._messages, messages)
        while start and not (_is_break(messages, start) and _is_break(self._messages, start)):
            start -= 1
        encoded, offsets = self._encoded, self._offsets
        del encoded[offsets[start] :], offsets[start + 1 :]
        self._messages = ()  # In case writing fails halfway.
        for end in range(start + 1, len(messages) + 1):
            if _is_break(messages, end):
                if items := self._write(_round(messages[start:end], self._takes_id)):
                    encoded += b"," + encode(items)[1:-1]
                offsets += [len(encoded)] * (end - start)
                start = end
        self._messages = messages
        return [Raw(encoded[1:])] if encoded else []


def image_url(image: Image) -> str:
    """The image's own URL, or a data URL that holds it."""
    return image.url or f"data:{image.media_type};base64,{b64encode(image.data or b'').decode()}"


def _is_break(messages: Sequence[Message], index: int) -> bool:
    return index == len(messages) or messages[index].role == "assistant"


def _round(messages: Sequence[Message], takes_id: TakesId) -> Round:
    round = Round(None, [], None)
    spoken: list[Message] = []
    for message in messages:
        if message.role == "assistant":
            round.assistant = message
        else:
            (round.results if message.role == "tool" else spoken).append(message)
    if spoken:
        round.user = spoken[0] if len(spoken) == 1 else _merged(spoken)
    if assistant := round.assistant:
        for call in assistant.tool_calls:
            if not (takes_id(call.id, assistant) and _is_tool_name(call.name)):
                return _made_safe(round, assistant, takes_id)
    return round


def _merged(messages: list[Message]) -> Message:
    text = "\n\n".join(message.content for message in messages if message.content)
    return Message("user", text, images=[image for each in messages for image in each.images])


def _made_safe(round: Round, assistant: Message, takes_id: TakesId) -> Round:
    """The same calls and results, under ids and names that the server takes."""

    def safe_id(id: str) -> str:
        # Nine letters and digits are the one form that every server takes.
        return (
            id
            if takes_id(id, assistant)
            else blake2s(id.encode(errors="surrogatepass")).hexdigest()[:9]
        )

    def safe_call(call: ToolCall) -> ToolCall:
        name = call.name if _is_tool_name(call.name) else wording.UNNAMED_TOOL
        return replace(call, id=safe_id(call.id), name=name)

    return Round(
        replace(assistant, tool_calls=tuple(map(safe_call, assistant.tool_calls))),
        [replace(each, tool_call_id=safe_id(each.tool_call_id or "")) for each in round.results],
        round.user,
    )
