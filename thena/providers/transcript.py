"""A history on its way to a server: tidied into what every server takes, and encoded once."""

import re
from base64 import b64encode
from collections.abc import Callable, Sequence
from hashlib import blake2s
from typing import Any, Protocol

from msgspec import Raw, Struct, json
from msgspec.structs import replace

from thena.values import wording
from thena.values.images import Image
from thena.values.messages import Message, ToolCall, ToolSpec
from thena.values.prefixes import shared_prefix

encode = json.Encoder().encode

_is_tool_name = re.compile(r"[a-zA-Z0-9_-]{1,64}").fullmatch
_NOTHING = Raw(b"")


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


class Writer(Protocol):
    """How one protocol writes a conversation."""

    def _items(self, round: Round) -> list[Any]: ...
    def _tool(self, tool: ToolSpec) -> Any: ...
    def _takes_id(self, id: str, message: Message) -> bool: ...


class Transcript:
    """What one provider has been sent of one history, so that a request encodes only the rest."""

    __slots__ = ("_encoded_tools", "_messages", "_pieces", "_tools", "_writer")

    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._messages: tuple[Message, ...] = ()
        self._pieces: list[Raw] = []  # One a message. A round's first holds all of the round.
        self._tools: tuple[ToolSpec, ...] = ()
        self._encoded_tools: list[Raw] = []

    def messages(self, messages: tuple[Message, ...]) -> list[Any]:
        """The wire form of `messages`, which hold no system message."""
        start = shared_prefix(self._messages, messages)
        while start and not (_is_break(messages, start) and _is_break(self._messages, start)):
            start -= 1
        pieces = self._pieces[:start]
        for end in range(start + 1, len(messages) + 1):
            if _is_break(messages, end):
                items = self._writer._items(_round(messages[start:end], self._writer._takes_id))
                pieces += [Raw(encode(items)[1:-1]), *[_NOTHING] * (end - start - 1)]
                start = end
        self._messages, self._pieces = messages, pieces
        return list(filter(None, pieces))

    def tools(self, tools: tuple[ToolSpec, ...]) -> list[Raw] | None:
        """The wire form of `tools`. Some servers refuse an empty list, so that is `None`."""
        if tools != self._tools:
            self._encoded_tools = [Raw(encode(self._writer._tool(tool))) for tool in tools]
            self._tools = tools
        return self._encoded_tools or None


def image_url(image: Image) -> str:
    """The image's own URL, or a data URL that holds it."""
    return image.url or f"data:{image.media_type};base64,{b64encode(image.data or b'').decode()}"


def _is_break(messages: Sequence[Message], index: int) -> bool:
    """Whether a round ends before `index`. Servers refuse a blank reply, so it starts none."""
    if index == len(messages):
        return True
    message = messages[index]
    return message.role == "assistant" and bool(message.tool_calls or message.content.strip())


def _round(messages: Sequence[Message], takes_id: Callable[[str, Message], bool]) -> Round:
    assistant = messages[0] if _is_break(messages, 0) else None
    results, spoken = [], []
    for message in messages:
        if message.role == "tool":
            results.append(message)
        elif message.role != "assistant":
            spoken.append(message)
    if assistant is not None:
        for call in assistant.tool_calls:
            if not (takes_id(call.id, assistant) and _is_tool_name(call.name)):
                assistant, results = _made_safe(assistant, results, takes_id)
                break
    return Round(assistant, results, _merged(spoken) if spoken else None)


def _merged(messages: list[Message]) -> Message:
    if len(messages) == 1:
        return messages[0]
    text = "\n\n".join(message.content for message in messages if message.content)
    return Message("user", text, images=[image for each in messages for image in each.images])


def _made_safe(
    assistant: Message, results: list[Message], takes_id: Callable[[str, Message], bool]
) -> tuple[Message, list[Message]]:
    """The same calls and results, under ids and names that the server takes."""

    def safe_id(id: str) -> str:
        # Nine letters and digits are the one form that every server takes.
        return id if takes_id(id, assistant) else blake2s(id.encode()).hexdigest()[:9]

    def safe_call(call: ToolCall) -> ToolCall:
        name = call.name if _is_tool_name(call.name) else wording.UNNAMED_TOOL
        return replace(call, id=safe_id(call.id), name=name)

    return (
        replace(assistant, tool_calls=tuple(map(safe_call, assistant.tool_calls))),
        [replace(result, tool_call_id=safe_id(result.tool_call_id or "")) for result in results],
    )
