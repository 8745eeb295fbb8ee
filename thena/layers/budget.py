"""Counts what a run spends, and holds it to its budget and to those of the runs around it.

A call is checked and counted in one step, before it is made, so branches can't overdraw.
"""

from collections.abc import Awaitable
from time import monotonic
from typing import Any

from thena.errors import BudgetError
from thena.providers.base import Provider, Reply
from thena.providers.pricing import has_price
from thena.runner.halts import OverBudget
from thena.runner.place import Effect, Execution, Handler


async def charge_chat(proceed: Handler, effect: Effect) -> Reply:
    runs, provider, is_capped = _runs(effect), effect.input.provider, False
    for run in runs:
        if run.budget:
            is_capped |= run.budget.max_cost_usd is not None
            if is_capped and not has_price(provider._prices):
                raise _no_price(provider)
            _check(run, max_chat_calls=run.standing.chat_calls, **_amounts(run))
    for run in runs:
        run.standing.chat_calls += 1
    reply: Reply = await proceed(effect)
    if (usage := reply.usage) is None:
        _charge_unmetered(runs, provider)
        return reply
    is_unpriced = not (effect.input.is_priced or usage.cost_usd)
    for run in runs:
        spent = run.standing
        spent.input_tokens += usage.input_tokens
        spent.output_tokens += usage.output_tokens
        spent.cached_tokens += usage.cached_tokens
        spent.cache_write_tokens += usage.cache_write_tokens
        spent.cost_usd += usage.cost_usd
        spent.unpriced_calls += is_unpriced
    if is_capped and is_unpriced:
        raise _no_price(provider)
    return reply


def charge_tool(proceed: Handler, effect: Effect) -> Awaitable[Any]:
    runs = () if effect.input.resumes else _runs(effect)
    for run in runs:
        if run.budget:
            _check(run, max_tool_calls=run.standing.tool_calls, **_amounts(run))
    for run in runs:
        run.standing.tool_calls += 1
    return proceed(effect)


def check_time(proceed: Handler, effect: Effect) -> Awaitable[Any]:
    """A timer can't interrupt code that never waits, so the time is checked before each hook."""
    for run in _runs(effect):
        if run.budget:
            _check(run, max_seconds=monotonic() - run.started)
    return proceed(effect)


def _runs(effect: Effect) -> tuple[Execution, ...]:
    run = effect.at.run
    return (*run.outers, run) if run.outers else (run,)


def _amounts(run: Execution) -> dict[str, float]:
    spent = run.standing
    return {
        "max_tokens": spent.input_tokens + spent.output_tokens,
        "max_cost_usd": spent.cost_usd,
        "max_seconds": monotonic() - run.started,
    }


def _check(run: Execution, **spent: float) -> None:
    for limit, amount in spent.items():
        if (most := getattr(run.budget, limit)) is not None and amount >= most:
            run.overrun = OverBudget(run, limit)
            raise run.overrun


def _no_price(provider: Provider) -> BudgetError:
    return BudgetError(
        f"max_cost_usd can't be measured: {provider.origin or provider.model} has no prices. "
        "Give it pricing=Pricing(input, output), or limit max_tokens instead. "
        "thena's 'prices' extra knows those of most hosted models."
    )


def _charge_unmetered(runs: tuple[Execution, ...], provider: Provider) -> None:
    for run in runs:
        run.standing.unmetered_calls += 1
        run.standing.unpriced_calls += 1
    for budget in [run.budget for run in runs if run.budget]:
        for name in ("max_tokens", "max_cost_usd"):
            if getattr(budget, name) is not None:
                raise BudgetError(
                    f"{name} can't be measured: {provider.origin or provider.model} replied with "
                    "no usage. Limit max_chat_calls instead."
                )
