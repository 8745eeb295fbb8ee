"""What the window has decided and learnt, as a mark on the reply that it was decided for.

A mark goes wherever the history goes: into a checkpoint, a branch, a thread or a later run. So
each of them sends the same requests and pays for no summary again, and no store need know of it.
"""

from msgspec import Struct, convert, json
from msgspec.structs import replace

from thena.providers.base import Reply
from thena.values.messages import Message

_KEY = "context_window"


class Cut(Struct, frozen=True, omit_defaults=True):
    """The start of a history, which is not sent.

    Attributes:
        end: The first message after it.
        digest: Of all the messages before that one. Once one is edited, the cut is void.
        kept: Those of them that are sent all the same.
        summary: What is sent in place of the rest.
        summarised: The first message that the next summary must take in.
    """

    end: int = 0
    digest: int = 0
    kept: tuple[int, ...] = ()
    summary: str = ""
    summarised: int = 0


class Gauge(Struct, frozen=True, omit_defaults=True):
    """What one agent's model has shown of its context.

    Attributes:
        scale: Its tokens for each estimated one.
        ceiling: The most estimated tokens to send it, since it has refused more.
    """

    scale: float = 1.0
    ceiling: int | None = None


class Mark(Struct, frozen=True, omit_defaults=True):
    gauge: Gauge
    cut: Cut | None = None


def marked(reply: Reply, mark: Mark) -> Reply:
    return replace(reply, opaque={_KEY: json.decode(json.encode(mark)), "own": reply.opaque})


def unmarked(message: Message) -> tuple[Message, Mark | None]:
    """A message as its provider gave it, and its mark."""
    if not isinstance(message.opaque, dict) or _KEY not in message.opaque:
        return message, None
    return replace(message, opaque=message.opaque["own"]), convert(message.opaque[_KEY], Mark)
