"""What a run has spent. It sits below the errors, since one of them holds it."""

from collections.abc import Callable
from operator import add, sub
from typing import Any

from msgspec import Struct
from msgspec.structs import astuple


class Usage(Struct, frozen=True, kw_only=True, gc=False):
    """What was spent.

    Attributes:
        chat_calls: Model calls, repairs and fallbacks included.
        tool_calls: Tools that were started.
        input_tokens: Tokens read by the models, cached ones included.
        output_tokens: Tokens written by the models, reasoning included.
        cached_tokens: The part of `input_tokens` that came from a prompt cache.
        cache_write_tokens: The part of `input_tokens` that went into a prompt cache.
        cost_usd: The cost of the replies that have a price.
        unmetered_calls: Replies that came with no token counts, and so add nothing above.
        unpriced_calls: Replies with no price. With any, `cost_usd` is a lower bound.
    """

    chat_calls: int = 0
    tool_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    cost_usd: float = 0.0
    unmetered_calls: int = 0
    unpriced_calls: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return self._combined(add, other)

    def __sub__(self, other: "Usage") -> "Usage":
        return self._combined(sub, other)

    def _combined(self, by: Callable[[Any, Any], Any], other: "Usage") -> "Usage":
        amounts = map(by, astuple(self), astuple(other))
        return Usage(**dict(zip(self.__struct_fields__, amounts, strict=True)))
