"""What a model's tokens cost."""

import re
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from math import inf
from typing import TypeAlias

from msgspec import Struct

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

    def _of_reply(self, usage: Usage, model: str | None) -> float:
        return self.cost(usage)

    def cost(self, usage: Usage) -> float:
        """What the tokens of `usage` cost, in USD."""
        cached = self.input if self.cached_input is None else self.cached_input
        kept = self.input if self.cache_write is None else self.cache_write
        fresh = usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens
        read = fresh * self.input + usage.cached_tokens * cached + usage.cache_write_tokens * kept
        return (read + usage.output_tokens * self.output) / 1e6


class _Listed(Struct, frozen=True):
    """The prices that `genai-prices` lists for a model at one vendor."""

    vendor: str
    model: str

    def _of_reply(self, usage: Usage, model: str | None) -> float | None:
        """A router or an alias may have another model answer, which is then the one billed."""
        from genai_prices import Usage as Counts
        from genai_prices import calc_price

        is_other = model and not self.model.startswith(model)
        for name in (model, self.model) if model and is_other else (self.model,):
            with suppress(LookupError, ValueError):  # It is not listed, or its counts disagree.
                counts = Counts(
                    input_tokens=usage.input_tokens,
                    output_tokens=usage.output_tokens,
                    cache_read_tokens=usage.cached_tokens,
                    cache_write_tokens=usage.cache_write_tokens,
                )
                price = calc_price(counts, name, provider_id=self.vendor)
                # A model that is billed by something else is listed with no price for tokens.
                if getattr(price.model_price, "input_mtok", None) or name.endswith(":free"):
                    return float(price.total_price)
        return None


Prices: TypeAlias = Pricing | _Listed


def listed(url: str, model: str) -> _Listed | None:
    """The prices at a vendor's own address, with the `prices` extra. No other server has any."""
    vendor = _vendor_at(url) if url.startswith("https://") else None
    return _Listed(vendor, model) if vendor else None


def has_price(prices: Prices | None) -> bool:
    """Whether the next reply can be expected to have a price."""
    return prices is not None and prices._of_reply(Usage(input_tokens=1), None) is not None


@lru_cache
def _vendor_at(url: str) -> str | None:
    try:
        from genai_prices.data_snapshot import get_snapshot
    except ImportError:
        return None
    for vendor in get_snapshot().providers:
        # The list's patterns also fit any longer host. Modal's hosts are its users' own servers.
        host_ends = r"(?:(?<=/)|(?<=\.)\w+(?:/|$)|/|$)"
        if vendor.id != "modal" and re.match(f"(?:{vendor.api_pattern}){host_ends}", url):
            return str(vendor.id)
    return None
