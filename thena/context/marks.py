"""What the window has decided and learnt, as a mark on the reply that it was decided for.

A mark goes wherever the history goes: into a checkpoint, a branch, a thread or a later run. So
each of them sends the same requests and pays for no summary again, and no store need know of it.
"""

from msgspec import Struct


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
