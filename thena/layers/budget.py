"""Counts what a run spends, and holds it to its budget and to those of the runs around it.

A call is checked and counted in one step, before it is made, so branches can't overdraw.
"""

from collections.abc import Awaitable
from time import monotonic
from typing import Any

from thena.errors import BudgetError
from thena.providers.base import Reply
from thena.runner.halts import OverBudget
from thena.runner.place import Effect, Execution, Handler
from thena.values.budget import Usage

_CHAT, _TOOL, _UNMETERED = Usage(chat_calls=1), Usage(tool_calls=1), Usage(unmetered_calls=1)


async def charge_chat(proceed: Handler, effect: Effect) -> Reply:
    chain, provider = effect.at.run.chain, effect.input.provider
    for run in chain:
        if run.budget:
            if run.budget.max_cost_usd is not None and not provider.pricing:
                raise BudgetError(
                    f"max_cost_usd can't be measured: {provider.origin} has no prices. "
                    "Give it pricing=Pricing(input, output), or limit max_tokens instead."
                )
            _check(run, max_chat_calls=run.standing.usage.chat_calls, **_amounts(run))
    _spend(chain, _CHAT)
    reply: Reply = await proceed(effect)
    _spend(chain, reply.usage or _UNMETERED)
    for run in () if reply.usage else chain:
        for name in ("max_tokens", "max_cost_usd"):
            if getattr(run.budget, name, None) is not None:
                raise BudgetError(
                    f"{name} can't be measured: {provider.origin or provider.model} replied with "
                    "no usage. Limit max_chat_calls instead."
                )
    return reply


def charge_tool(proceed: Handler, effect: Effect) -> Awaitable[Any]:
    if not effect.input.resumes:
        chain = effect.at.run.chain
        for run in chain:
            if run.budget:
                _check(run, max_tool_calls=run.standing.usage.tool_calls, **_amounts(run))
        _spend(chain, _TOOL)
    return proceed(effect)


def check_time(proceed: Handler, effect: Effect) -> Awaitable[Any]:
    """A timer can't interrupt code that never waits, so the time is checked before each hook."""
    for run in effect.at.run.chain:
        if run.budget:
            _check(run, max_seconds=monotonic() - run.started)
    return proceed(effect)


def _amounts(run: Execution) -> dict[str, float]:
    usage = run.standing.usage
    return {
        "max_tokens": usage.input_tokens + usage.output_tokens,
        "max_cost_usd": usage.cost_usd,
        "max_seconds": monotonic() - run.started,
    }


def _check(run: Execution, **spent: float) -> None:
    for limit, amount in spent.items():
        if (most := getattr(run.budget, limit)) is not None and amount >= most:
            run.overrun = OverBudget(run, limit)
            raise run.overrun


def _spend(chain: tuple[Execution, ...], usage: Usage) -> None:
    for run in chain:
        run.standing.usage += usage
