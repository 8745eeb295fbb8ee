"""Counts what a run spends, and holds it to its budget and to those of the runs around it."""

from time import monotonic

from thena.errors import BudgetError
from thena.providers.base import Provider, Reply
from thena.runtime.control import OverBudget
from thena.runtime.frames import RunFrame
from thena.values.budget import Budget
from thena.values.usage import Usage

_CHAT_CALL = Usage(chat_calls=1)
_TOOL_CALL = Usage(tool_calls=1)
_UNMETERED = Usage(unmetered_calls=1)


class Meter:
    """A call is checked and counted in one step, before it is made, so branches can't overdraw."""

    __slots__ = ("_budgets", "_frames", "_started")

    def __init__(self, frame: RunFrame, budget: Budget | None, outer: "Meter | None") -> None:
        self._started = monotonic()
        self._frames: tuple[RunFrame, ...] = (*outer._frames, frame) if outer else (frame,)
        self._budgets: tuple[tuple[Meter, Budget], ...] = outer._budgets if outer else ()
        if budget:
            self._budgets += ((self, budget),)

    @property
    def usage(self) -> Usage:
        return self._frames[-1].usage

    def reserve_chat(self, provider: Provider) -> None:
        for meter, budget in self._budgets:
            if budget.max_cost_usd is not None and not (provider.pricing or provider.verbatim):
                raise BudgetError(
                    f"max_cost_usd can't be measured: {provider.origin} has no prices. "
                    "Give it pricing=Pricing(input, output), or limit max_tokens instead."
                )
            meter._check(budget, "max_chat_calls", meter.usage.chat_calls + 1)
        self._add(_CHAT_CALL)

    def reserve_tool(self) -> None:
        for meter, budget in self._budgets:
            meter._check(budget, "max_tool_calls", meter.usage.tool_calls + 1)
        self._add(_TOOL_CALL)

    def charge(self, provider: Provider, reply: Reply) -> Usage:
        """Count a reply's tokens, and return them with their cost."""
        if (usage := reply.usage) is None:
            self._add(_UNMETERED)
            self._refuse_unmetered(provider)
            return _UNMETERED
        spent = Usage(
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            cached_tokens=usage.cached_tokens,
            cost_usd=provider.pricing.cost(usage) if provider.pricing else usage.cost_usd,
        )
        self._add(spent)
        return spent

    def _add(self, spent: Usage) -> None:
        for frame in self._frames:
            frame.usage += spent

    def _check(self, budget: Budget, calls_limit: str, calls: int) -> None:
        if (most := getattr(budget, calls_limit)) is not None and calls > most:
            raise OverBudget(self, calls_limit)
        for name, spent in (
            ("max_tokens", self.usage.input_tokens + self.usage.output_tokens),
            ("max_cost_usd", self.usage.cost_usd),
            ("max_seconds", monotonic() - self._started),
        ):
            if (most := getattr(budget, name)) is not None and spent >= most:
                raise OverBudget(self, name)

    def _refuse_unmetered(self, provider: Provider) -> None:
        for _, budget in self._budgets:
            for name in ("max_tokens", "max_cost_usd"):
                if getattr(budget, name) is not None:
                    raise BudgetError(
                        f"{name} can't be measured: {provider.origin} replied with no usage. "
                        "Limit max_chat_calls instead."
                    )
