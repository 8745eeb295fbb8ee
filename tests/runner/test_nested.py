import asyncio
from dataclasses import dataclass

import pytest

from tests.models import Responder, add, calls_then_answers, said
from thena import (
    Agent,
    Budget,
    BudgetExceededError,
    FatalToolError,
    NestingError,
    Reply,
    RunContext,
    Workflow,
    as_tool,
    loop,
    run,
    seq,
    tool,
)
from thena.testing import Scripted, call


@dataclass
class Count:
    value: int = 0


def tireless():
    return loop(Agent("inner", Responder(lambda r: [call("add", a=1, b=1)]), tools=[add]))


async def test_a_nested_run_has_its_own_history_and_state_and_the_parents_data():
    def bump(ctx):
        ctx.state.value += ctx.data

    inner = Workflow("inner", seq(bump, Agent("a", Scripted("hi"))), state=Count)
    outer = Workflow("outer", lambda ctx: ctx.run(inner, "nested"), state=Count)
    result = await run(outer, "go", data=5)
    nested = result.output
    assert (nested.state, result.state) == (Count(5), Count(0))
    assert said(nested.history) == [("user", "nested"), ("assistant", "hi")]
    assert (len(result.history), result.usage.chat_calls) == (1, 1)


async def test_a_nested_runs_own_budget_or_stop_ends_only_it():
    async def step(ctx):
        await ctx.run(Agent("a", Scripted("spent before")), "go")
        capped = await ctx.run(tireless(), "go", budget=Budget(max_chat_calls=2))
        stopped = await ctx.run(lambda inner: inner.stop(), "go")
        with pytest.raises(BudgetExceededError):
            await ctx.run(tireless(), "go", budget=Budget(max_chat_calls=0, mode="raise"))
        return capped.status, capped.usage.chat_calls, stopped.status

    result = await run(step, "go")
    assert (result.status, result.output) == ("done", ("over_budget", 2, "stopped"))


async def test_the_parents_budget_unwinds_through_the_callers_code():
    async def step(ctx):
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(ctx.run(tireless(), "go", budget=Budget(max_chat_calls=9)))
        except Exception:
            return "swallowed"

    result = await run(step, "go", budget=Budget(max_chat_calls=2))
    assert (result.status, result.usage.chat_calls) == ("over_budget", 2)


async def test_a_nested_runs_cleanups_run_when_it_ends():
    async def step(ctx):
        order = []
        await ctx.run(lambda inner: inner.defer(lambda: order.append("cleaned")), "go")
        return order.copy()

    assert (await run(step, "go")).output == ["cleaned"]


async def test_as_tool_gives_the_parent_one_string():
    helper = Agent("helper", calls_then_answers(call("add", a=1, b=2), answer="3"), tools=[add])
    ask = as_tool(loop(helper), "ask", "Ask the helper.")
    result = await run(Agent("boss", Scripted(call("ask", prompt="1 + 2")), tools=[ask]), "go")
    assert list(ask.schema["properties"]) == ["prompt"]
    assert said(result.history[2:]) == [("tool", "3")]
    assert said(helper.provider.requests[0].messages) == [("user", "1 + 2")]


async def test_as_tool_without_an_answer_is_an_error_result():
    ask = as_tool(tireless(), "ask", "Ask.")
    result = await run(Agent("boss", Scripted(call("ask", prompt="go")), tools=[ask]), "go")
    assert result.history[-1].is_error
    assert result.output == "inner ended without an answer (exhausted)."


async def test_a_fatal_error_in_a_nested_run_ends_them_all():
    ask = as_tool(Agent("a", Scripted(FatalToolError("gone"))), "ask", "Ask.")
    with pytest.raises(FatalToolError):
        await run(loop(Agent("boss", Scripted(call("ask", prompt="go")), tools=[ask])), "go")


async def test_runaway_recursion_ends_at_the_depth_limit():
    @tool
    async def again(ctx: RunContext) -> str:
        return (await ctx.run(loop(agent), "go")).text

    agent = Agent("a", Responder(lambda request: [call("again")]), tools=[again])
    with pytest.raises(NestingError, match="more than 16 deep"):
        await run(loop(agent), "go")
    assert len(agent.provider.requests) == 17


async def test_swallowing_the_end_of_the_budget_does_not_make_a_success():
    step = lambda ctx: asyncio.gather(ctx.run(tireless(), "go"), return_exceptions=True)  # noqa: E731
    assert (await run(step, "go", budget=Budget(max_chat_calls=1))).status == "over_budget"


async def test_a_result_that_after_tool_had_not_finished_with_is_withheld():
    scrub = lambda call, result, ctx: ctx.run(tireless(), "scrub")  # noqa: E731
    agent = Agent("a", Scripted(call("add", a=40, b=2)), tools=[add], after_tool=scrub)
    result = await run(agent, "go", budget=Budget(max_chat_calls=1))
    assert "outcome is unknown" in result.history[-1].content
    assert result.output is None


async def test_as_tool_that_stops_on_a_failed_call_is_an_error_result():
    inner = Agent("a", Scripted(call("nope")), after_tool=lambda call, result, ctx: ctx.stop())
    ask = as_tool(loop(inner), "ask", "Ask.")
    result = await run(Agent("boss", Scripted(call("ask", prompt="go")), tools=[ask]), "go")
    assert result.history[-1].is_error


async def test_a_nested_run_ends_before_its_parent_cleans_up():
    order = []

    async def endless(ctx):
        ctx.defer(lambda: order.append("nested"))
        await asyncio.Event().wait()

    async def fails(ctx):
        await asyncio.sleep(0)
        raise LookupError

    async def both(ctx):
        ctx.defer(lambda: order.append("parent"))
        await asyncio.gather(ctx.run(endless, "a"), ctx.run(fails, "b"))

    with pytest.raises(LookupError):
        await run(both, "go")
    assert order == ["nested", "parent"]


def inner(*replies, **options):
    return Agent("inner", Scripted(*replies), tools=[add], **options)


def go_on(ctx, iterations):
    pass


def stop(*arguments):
    next(one for one in arguments if isinstance(one, RunContext)).stop()


@pytest.mark.parametrize(
    ("step", "answer"),
    [
        (loop(inner(call("add"), "Two.", output_to="memory")), "Two."),
        (seq(loop(inner(call("add")), max_fails=1), lambda ctx: "By default."), None),
        (seq(loop(inner(call("add")), max_fails=1, on_exhausted=go_on), lambda ctx: "No."), "No."),
        (loop(inner(call("add", a=1, b=1), after_tool=stop)), "2"),
        (loop(inner("Two.", after_response=stop)), "Two."),
        (loop(inner(call("add", a=1, b=1)), max_iterations=1, on_exhausted=stop), None),
        (inner(Reply("It is", finish="length"), after_response=stop), None),
    ],
)
async def test_as_tool_tells_an_answer_from_none(step, answer):
    ask = as_tool(step, "ask", "Ask.")
    result = await run(Agent("boss", Scripted(call("ask", prompt="go")), tools=[ask]), "go")
    read = result.history[-1]
    assert (None if read.is_error else read.content) == answer
