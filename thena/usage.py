"""What a run has spent. It sits below the errors, since one of them holds it."""

from msgspec import Struct


class Usage(Struct, frozen=True, kw_only=True, gc=False):
    """What was spent.

    Attributes:
        chat_calls: Model calls, repairs and fallbacks included.
        tool_calls: Tools that were started.
        input_tokens: Tokens read by the models, cached ones included.
        output_tokens: Tokens written by the models, reasoning included.
        cached_tokens: The part of `input_tokens` that came from a prompt cache.
        cost_usd: The cost of the calls whose provider has a `Pricing`.
        unmetered_calls: Replies that came with no token counts, and so add nothing above.
    """

    chat_calls: int = 0
    tool_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cost_usd: float = 0.0
    unmetered_calls: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            chat_calls=self.chat_calls + other.chat_calls,
            tool_calls=self.tool_calls + other.tool_calls,
            input_tokens=self.input_tokens + other.input_tokens,
            output_tokens=self.output_tokens + other.output_tokens,
            cached_tokens=self.cached_tokens + other.cached_tokens,
            cost_usd=self.cost_usd + other.cost_usd,
            unmetered_calls=self.unmetered_calls + other.unmetered_calls,
        )
