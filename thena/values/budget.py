"""What a run may spend, and what it has spent."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from msgspec import Struct

from thena.errors import DefinitionError

_LIMITS = ("max_chat_calls", "max_tool_calls", "max_tokens", "max_cost_usd", "max_seconds")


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


@dataclass(frozen=True, kw_only=True)
class Budget:
    """Limits for a run, its branches and its nested runs together. An unset one is no limit.

    Attributes:
        max_chat_calls: Model calls, repairs and fallbacks included. Exact.
        max_tool_calls: Tools started. Exact.
        max_tokens: Input and output tokens. Checked before each call, so the last may pass it.
        max_cost_usd: Checked like tokens. Every provider needs a `Pricing`.
        max_seconds: Interrupts whatever is in flight.
        mode: `"stop"` returns the work so far as `over_budget`; `"raise"` raises
            `BudgetExceededError`.
        on_exceeded: Called once, with the limit's name and the usage.
    """

    max_chat_calls: int | None = None
    max_tool_calls: int | None = None
    max_tokens: int | None = None
    max_cost_usd: float | None = None
    max_seconds: float | None = None
    mode: Literal["stop", "raise"] = "stop"
    on_exceeded: Callable[[str, Usage], object] | None = None

    def __post_init__(self) -> None:
        for name in _LIMITS:
            limit = getattr(self, name)
            if limit is not None and not (isinstance(limit, int | float) and limit >= 0):
                raise DefinitionError(f"Budget: {name} is a number, 0 or more, not {limit!r}.")
        if self.mode not in ("stop", "raise"):
            raise DefinitionError(f"Budget: mode is 'stop' or 'raise', not {self.mode!r}.")
        if self.on_exceeded is not None and not callable(self.on_exceeded):
            raise DefinitionError("Budget: on_exceeded is a function (limit_name, usage).")
