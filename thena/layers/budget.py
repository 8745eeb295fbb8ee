"""Counts what a run spends, and holds it to its budget and to those of the runs around it."""

from time import monotonic

from msgspec.structs import asdict

from thena.errors import BudgetError
from thena.providers.base import Provider
from thena.runner.frames import Spent
from thena.runner.halts import OverBudget
from thena.values.budget import Budget, Usage


class Meter:
    """A call is checked and counted in one step, before it is made, so branches can't overdraw."""

    __slots__ = ("_budgets", "_spent", "_started", "_totals", "overrun")

    def __init__(self, spent: Spent, budget: Budget | None, outer: "Meter | None") -> None:
        self._spent, self._started = spent, monotonic()
        self.overrun: OverBudget | None = None  # Kept, in case a user's code swallows it.
        self._totals: tuple[Spent, ...] = (*outer._totals, spent) if outer else (spent,)
        self._budgets: tuple[tuple[Meter, Budget], ...] = outer._budgets if outer else ()
        if budget:
            self._budgets += ((self, budget),)

    @property
    def usage(self) -> Usage:
        return Usage(**asdict(self._spent))

    def reserve_chat(self, provider: Provider) -> None:
        for meter, budget in self._budgets:
            if budget.max_cost_usd is not None and not (provider.pricing or provider.verbatim):
                raise BudgetError(
                    f"max_cost_usd can't be measured: {provider.origin} has no prices. "
                    "Give it pricing=Pricing(input, output), or limit max_tokens instead."
                )
            meter._check(budget, "max_chat_calls", meter._spent.chat_calls + 1)
        for total in self._totals:
            total.chat_calls += 1

    def reserve_tool(self) -> None:
        for meter, budget in self._budgets:
            meter._check(budget, "max_tool_calls", meter._spent.tool_calls + 1)
        for total in self._totals:
            total.tool_calls += 1

    def check_time(self) -> None:
        """A timer can't interrupt code that never waits, so this is asked before each callback."""
        for meter, budget in self._budgets:
            most = budget.max_seconds
            if most is not None and monotonic() - meter._started >= most:
                raise meter._overrun("max_seconds")

    def charge(self, provider: Provider, usage: Usage | None) -> float | None:
        """Count a reply's tokens, and return their cost if it is known."""
        if usage is None:
            self._charge_unmetered(provider)
            return None
        cost = provider.pricing.cost(usage) if provider.pricing else usage.cost_usd
        for total in self._totals:
            total.input_tokens += usage.input_tokens
            total.output_tokens += usage.output_tokens
            total.cached_tokens += usage.cached_tokens
            total.cost_usd += cost
        return cost if provider.pricing or cost else None

    def _check(self, budget: Budget, calls_limit: str, calls: int) -> None:
        if (most := getattr(budget, calls_limit)) is not None and calls > most:
            raise self._overrun(calls_limit)
        for name, spent in (
            ("max_tokens", self._spent.input_tokens + self._spent.output_tokens),
            ("max_cost_usd", self._spent.cost_usd),
            ("max_seconds", monotonic() - self._started),
        ):
            if (most := getattr(budget, name)) is not None and spent >= most:
                raise self._overrun(name)

    def _overrun(self, limit: str) -> OverBudget:
        self.overrun = OverBudget(self, limit)
        return self.overrun

    def _charge_unmetered(self, provider: Provider) -> None:
        for total in self._totals:
            total.unmetered_calls += 1
        for _, budget in self._budgets:
            for name in ("max_tokens", "max_cost_usd"):
                if getattr(budget, name) is not None:
                    raise BudgetError(
                        f"{name} can't be measured: {provider.origin} replied with no usage. "
                        "Limit max_chat_calls instead."
                    )
