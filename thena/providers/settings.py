"""The settings that every provider shares."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

from thena.errors import DefinitionError
from thena.usage import Usage

ToolMode: TypeAlias = Literal["native", "prompt", "constrained"]


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """How a model picks its words. A key that is unset, or that a protocol lacks, is not sent."""

    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    seed: int | None = None
    max_tokens: int | None = None
    stop: Sequence[str] | None = None
    num_ctx: int | None = None
    repeat_penalty: float | None = None

    def __post_init__(self) -> None:
        if self.stop is not None:
            stop = (self.stop,) if isinstance(self.stop, str) else tuple(self.stop)
            object.__setattr__(self, "stop", stop)
        if self.max_tokens is not None and self.max_tokens < 1:
            raise DefinitionError("Sampling: max_tokens must be 1 or more. Leave it out for none.")


def overlay(base: Sampling | None, override: Sampling) -> Sampling:
    """`base`, with every key that `override` sets."""
    if base is None:
        return override
    return replace(base, **{key: v for key, v in vars(override).items() if v is not None})


@dataclass(frozen=True)
class Pricing:
    """USD per million tokens. Cached tokens cost as `input` unless you price them.

    Attributes:
        input: Tokens read.
        output: Tokens written.
        cached_input: Tokens read from a prompt cache.
    """

    input: float
    output: float
    cached_input: float | None = None

    def __post_init__(self) -> None:
        if not all(price >= 0 for price in (self.input, self.output, self.cached_input or 0)):
            raise DefinitionError("Pricing: a price is USD per million tokens, 0 or more.")

    def cost(self, usage: Usage) -> float:
        """What the tokens of `usage` cost, in USD."""
        cached = self.input if self.cached_input is None else self.cached_input
        fresh = usage.input_tokens - usage.cached_tokens
        read = fresh * self.input + usage.cached_tokens * cached
        return (read + usage.output_tokens * self.output) / 1e6
