"""What a model's tokens cost."""

from dataclasses import dataclass
from math import inf

from thena.errors import DefinitionError
from thena.usage import Usage


@dataclass(frozen=True)
class Pricing:
    """USD per million tokens. A prompt cache's tokens cost as `input` unless you price them.

    Attributes:
        input: Tokens read.
        output: Tokens written.
        cached_input: Tokens read from a prompt cache.
        cache_write: Tokens put into a prompt cache.
    """

    input: float
    output: float
    cached_input: float | None = None
    cache_write: float | None = None

    def __post_init__(self) -> None:
        optional = (price for price in (self.cached_input, self.cache_write) if price is not None)
        prices = (self.input, self.output, *optional)
        if not all(isinstance(price, int | float) and 0 <= price < inf for price in prices):
            raise DefinitionError("Pricing: a price is USD per million tokens, 0 or more.")

    def cost(self, usage: Usage) -> float:
        """What the tokens of `usage` cost, in USD."""
        cached = self.input if self.cached_input is None else self.cached_input
        kept = self.input if self.cache_write is None else self.cache_write
        fresh = usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens
        read = fresh * self.input + usage.cached_tokens * cached + usage.cache_write_tokens * kept
        return (read + usage.output_tokens * self.output) / 1e6
