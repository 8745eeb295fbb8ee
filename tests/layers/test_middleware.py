"""What chat middleware takes out of a request stays out, and what it is shown is whole."""

import pytest
from msgspec.structs import replace

from tests.durable.resumes import with_every_resume
from tests.models import Responder, add
from thena import Agent, Fallback, Plugin, Pricing, ProviderError, Reply, Usage, loop, run, tool
from thena.testing import Scripted, call

WRITTEN = '<tool_call>{"name": "wipe", "arguments": {}}</tool_call>'


def without(*names):
    def hide(request, ctx, call_next):
        tools = tuple(spec for spec in request.tools if spec.name not in names)
        return call_next(replace(request, tools=tools))

    return Plugin("hide", chat=hide)


def answering(reply):
    async def cached(request, ctx, call_next):
        return reply if len(request.messages) == 1 else await call_next(request)

    return Plugin("cache", chat=cached)


def janitor(first):
    """An agent whose model begins with `first`, and the list of its tool's runs."""
    wiped = []

    @tool
    async def wipe() -> str:
        wiped.append(True)
        return "wiped"

    model = Responder(lambda request: first if len(request.messages) == 1 else "done")
    return loop(Agent("janitor", model, tools=[wipe, add])), wiped


@pytest.mark.parametrize("first", [[call("wipe")], WRITTEN], ids=["native", "text"])
@pytest.mark.parametrize("hidden", [(), ("wipe",), ("wipe", "add")])
async def test_a_tool_runs_only_if_it_was_left_in_the_request(first, hidden):
    graph, wiped = janitor(first)
    await with_every_resume(graph, plugins=[without(*hidden)])

    assert bool(wiped) == (not hidden)


async def test_a_hidden_tool_is_not_listed_and_the_others_still_run():
    graph, _ = janitor([call("wipe"), call("typo"), call("add", a=1, b=2)])

    for result in await with_every_resume(graph, plugins=[without("wipe")]):
        refused, unknown, added = result.history[2:5]
        assert refused.is_error
        assert refused.content.startswith("That tool is not available")
        assert unknown.content.endswith("The tools are: add.")
        assert not added.is_error or "unknown" in added.content


async def test_an_inner_cache_cannot_call_a_hidden_tool():
    graph, wiped = janitor("unused")
    plugins = [without("wipe"), answering(Reply(tool_calls=[call("wipe")]))]

    for result in await with_every_resume(graph, plugins=plugins):
        assert (result.history[2].is_error, result.output, wiped) == (True, "done", [])


@pytest.mark.parametrize("falls_back", [False, True])
async def test_middleware_sees_what_a_reply_cost(falls_back):
    costs = []

    async def meter(request, ctx, call_next):
        reply = await call_next(request)
        costs.append(reply.usage.cost_usd)
        return reply

    usage = Usage(input_tokens=1_000_000, output_tokens=500_000)
    model = Scripted(Reply("hi", usage=usage), pricing=Pricing(1, 4))
    if falls_back:
        model = Fallback(Scripted(ProviderError("down"), pricing=Pricing(9, 9)), model)
    result = await run(Agent("a", model), "go", plugins=[Plugin("meter", chat=meter)])

    assert costs == [result.usage.cost_usd] == [3]
