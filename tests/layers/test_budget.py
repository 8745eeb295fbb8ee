import asyncio
import pickle

import pytest

from tests.models import Responder, add, assert_paired, forever
from thena import (
    Agent,
    Budget,
    BudgetError,
    BudgetExceededError,
    Fallback,
    Pricing,
    ProviderError,
    Reply,
    Usage,
    each,
    loop,
    parallel,
    run,
    seq,
    tool,
)
from thena.testing import Scripted, call


def tireless(pricing=None, **options):
    usage = Usage(input_tokens=50, output_tokens=10)
    model = Responder(lambda request: Reply(tool_calls=[call("add", a=1, b=1)], usage=usage))
    model.pricing = pricing
    return Agent("a", model, tools=[add], **options)


@pytest.mark.parametrize(
    ("limit", "value", "chats", "tools"),
    [
        ("max_chat_calls", 3, 3, 3),
        ("max_chat_calls", 0, 0, 0),
        ("max_tool_calls", 2, 3, 2),
        ("max_tokens", 100, 2, 1),
        ("max_cost_usd", 0.0001, 2, 1),
        ("max_seconds", 0, 0, 0),
    ],
)
async def test_each_limit_stops_the_run_and_is_reported_once(limit, value, chats, tools):
    reported = []
    budget = Budget(**{limit: value}, on_exceeded=lambda *details: reported.append(details))
    agent = tireless(Pricing(1, 1), on_error=lambda error, ctx: "hidden")
    result = await run(loop(agent), "go", budget=budget)
    assert (result.usage.chat_calls, result.usage.tool_calls) == (chats, tools)
    assert (result.status, reported) == ("over_budget", [(limit, result.usage)])
    assert_paired(result.history)


async def test_raise_mode_raises_with_the_limit_and_the_usage():
    with pytest.raises(BudgetExceededError, match="max_chat_calls") as raised:
        await run(loop(tireless()), "go", budget=Budget(max_chat_calls=1, mode="raise"))
    assert pickle.loads(pickle.dumps(raised.value)).usage.chat_calls == 1


async def test_a_run_that_just_fits_is_done():
    result = await run(Agent("a", Scripted("hi")), "go", budget=Budget(max_chat_calls=1))
    assert result.status == "done"


async def test_ten_branches_make_exactly_three_calls_and_keep_their_work():
    model = Responder(lambda request: "answer")
    step = parallel(*[Agent(f"a{n}", model) for n in range(10)])
    result = await run(step, "go", budget=Budget(max_chat_calls=3))
    assert len(model.requests) == 3
    assert [m.agent for m in result.history] == [None, "a0", "a1", "a2"]


async def test_each_returns_the_outputs_so_far():
    step = each(lambda ctx: range(4), Agent("a", Responder(lambda request: "ok")), concurrency=1)
    result = await run(step, "go", budget=Budget(max_chat_calls=2))
    assert result.output == ["ok", "ok", None, None]


async def test_calls_that_did_not_fit_read_not_run():
    agent = Agent("a", Scripted([call("add", a=1, b=n) for n in range(3)]), tools=[add])
    seen = []
    step = seq(lambda ctx: ctx.defer(lambda: seen.append(ctx.loop.stopped_by)), loop(agent))
    result = await run(step, "go", budget=Budget(max_tool_calls=2))
    assert [m.content for m in result.history[2:]] == ["1", "2", "This call was not run."]
    assert seen == ["budget"]


async def test_max_seconds_interrupts_a_tool(skip_seconds):
    answered = asyncio.Event()

    @tool
    async def hang() -> str:
        await answered.wait()
        skip_seconds(60)
        await forever()

    async def tell(ctx):
        answered.set()

    slow = Agent("a", Scripted(call("hang")), tools=[hang])
    quick = seq(Agent("b", Scripted("hi")), tell)
    result = await run(parallel(slow, quick), "go", budget=Budget(max_seconds=60))
    assert result.status == "over_budget"
    assert "outcome is unknown" in result.history[2].content
    assert result.history[3].content == "hi"


async def test_a_steps_own_timeout_is_not_the_budgets():
    with pytest.raises(TimeoutError):
        await run(Agent("a", Scripted(TimeoutError())), "go", budget=Budget(max_seconds=60))


async def test_repairs_and_fallbacks_are_chat_calls():
    budget = Budget(max_chat_calls=1)
    repaired = Agent("a", Scripted("no", "1"), output=int)
    fallen = Agent("a", Fallback(Scripted(ProviderError("down")), Scripted("ok")))
    for agent in (repaired, fallen):
        assert (await run(agent, "go", budget=budget)).status == "over_budget"


async def test_a_limit_that_cannot_be_measured_is_an_error():
    unpriced = tireless(on_error=lambda error, ctx: "hidden")
    with pytest.raises(BudgetError, match="no prices"):
        await run(unpriced, "go", budget=Budget(max_cost_usd=1))
    assert not unpriced.provider.requests
    with pytest.raises(BudgetError, match="no usage"):
        await run(Agent("a", Scripted("hi")), "go", budget=Budget(max_tokens=10))


async def test_max_seconds_keeps_a_step_that_never_waits_from_starting():
    ran = []
    result = await run(ran.append, "go", budget=Budget(max_seconds=0))
    assert (result.status, ran) == ("over_budget", [])


async def test_max_seconds_is_reported_though_a_tool_swallows_the_interruption(skip_seconds):
    @tool
    async def stubborn() -> str:
        skip_seconds(60)
        try:
            await forever()
        except asyncio.CancelledError:
            return "half of it"

    agent = Agent("a", Scripted(call("stubborn")), tools=[stubborn])
    assert (await run(agent, "go", budget=Budget(max_seconds=60))).status == "over_budget"
