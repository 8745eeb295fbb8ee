"""How much room a message takes, with no tokenizer."""

from operator import ge, sub
from typing import NamedTuple

from msgspec.structs import replace

from thena import wording
from thena.providers.base import ChatRequest
from thena.text import as_text
from thena.values.media import File
from thena.values.messages import Message

# On the high side for prose, so that a first request fits. Replies' usage corrects them.
BYTES_IN_TOKEN = 3
_MESSAGE_TOKENS = 8
_CALL_TOKENS = 24
_IMAGE_TOKENS = 1000
_FILE_TOKENS = 2000  # A page or so. A PDF's bytes say little of its length.


class Size(NamedTuple):
    """What messages take, or the room for them. The tokens are estimated."""

    messages: float = 0
    chars: float = 0
    tokens: float = 0

    def plus(self, *others: "Size") -> "Size":
        messages, chars, tokens = self
        for other in others:
            messages, chars, tokens = messages + other[0], chars + other[1], tokens + other[2]
        return Size(messages, chars, tokens)

    def minus(self, other: "Size") -> "Size":
        return Size(*map(sub, self, other))

    def times(self, factor: float) -> "Size":
        return Size(self.messages * factor, self.chars * factor, self.tokens * factor)

    def holds(self, other: "Size") -> bool:
        return all(map(ge, self, other))


def tokens_in(text: str) -> int:
    return len(text.encode()) // BYTES_IN_TOKEN


def size_of(message: Message) -> Size:
    text = message.content + "".join(as_text(call.arguments) for call in message.tool_calls)
    frames = _MESSAGE_TOKENS + _CALL_TOKENS * len(message.tool_calls)
    media = _IMAGE_TOKENS * len(message.images) + sum(map(_tokens_of, message.files))
    return Size(1, len(text), tokens_in(text) + frames + media)


def _tokens_of(file: File) -> int:
    return _FILE_TOKENS if (text := file.text) is None else tokens_in(text)


def size_of_schemas(request: ChatRequest) -> Size:
    return Size(tokens=tokens_in(as_text([request.tools, request.output_schema])))


def clipped(text: str, limit: int) -> str:
    """The first `limit` characters, and a note if there were more."""
    if len(text) <= limit:
        return text
    return text[:limit] + wording.CUT_TEXT.format(count=len(text) - limit)


def shortened(message: Message, limit: int | None) -> Message:
    """A tool result with at most `limit` characters, and any other message as it is."""
    if limit is None or message.role != "tool" or len(message.content) <= limit:
        return message
    return replace(message, content=clipped(message.content, limit))
