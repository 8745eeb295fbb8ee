"""What a run may spend."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from thena.errors import DefinitionError
from thena.usage import Usage

_LIMITS = ("max_chat_calls", "max_tool_calls", "max_tokens", "max_cost_usd", "max_seconds")


@dataclass(frozen=True, kw_only=True)
class Budget:
    """Limits for a run, its branches and its nested runs together. An unset one is no limit.

    HTTP retries, invalid or denied tool calls, embeddings and the tokens of a failed request are
    not counted. A tool call that did not fit reads "not run" in the history. A run whose last call
    passes a limit is still `done`.

    Attributes:
        max_chat_calls: Model calls, repairs and fallbacks included. Exact.
        max_tool_calls: Tools started. Exact.
        max_tokens: Input and output tokens. Checked before each call, so the last may pass it.
        max_cost_usd: Checked like tokens. Every provider needs a price.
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
