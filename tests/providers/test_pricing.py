"""What replies cost. A vendor's address is only named: the replies are made here."""

import sys

import pytest

from thena import Agent, Budget, BudgetError, OpenAIChat, Pricing, Reply, Usage, run, seq
from thena.testing import Replay, Scripted

OPENAI = "https://api.openai.com/v1"
MILLION = Usage(input_tokens=1_000_000)
CAPPED = Budget(max_cost_usd=100)


def answering(model, url, reply=None, **settings):
    class Unsent(OpenAIChat):
        async def chat(self, request):
            return reply or Reply("ok", usage=MILLION)

    return Agent("a", Unsent(model, url, **settings))


async def spent(*arguments, **settings):
    usage = (await run(answering(*arguments, **settings), "Hi")).usage
    return usage.cost_usd, usage.unpriced_calls


def test_a_cache_write_costs_as_input_unless_it_is_priced():
    usage = Usage(input_tokens=6_000_000, cached_tokens=1_000_000, cache_write_tokens=2_000_000)
    assert Pricing(1, 0, 0.5).cost(usage) == 5.5
    assert Pricing(1, 0, 0.5, cache_write=2).cost(usage) == 7.5


async def test_a_hosted_model_has_its_listed_price_unless_you_give_one():
    assert await spent("gpt-4o", OPENAI) == (2.5, 0)
    assert await spent("gpt-4o", OPENAI, pricing=Pricing(0, 0)) == (0, 0)
    assert await spent("gpt-4o", OPENAI, Reply(usage=Usage(), finish="refusal")) == (0, 0)
    assert (await run(answering("gpt-4o", OPENAI), "Hi", budget=CAPPED)).status == "done"


async def test_the_model_that_answered_is_the_one_priced():
    reply = Reply("ok", usage=MILLION, model="gpt-4o")
    assert await spent("my-deployment", "https://shop.openai.azure.com/v1", reply) == (2.5, 0)


@pytest.mark.parametrize(
    ("model", "url"),
    [
        ("gpt-4o", "http://127.0.0.1:8080/v1"),
        ("gpt-4o", "https://api.openai.com.gateway.example/v1"),
        ("unheard-of", OPENAI),
        ("whisper-1", OPENAI),
    ],
)
async def test_another_server_or_model_has_no_price_and_fails_a_cost_budget(model, url):
    assert await spent(model, url) == (0, 1)
    with pytest.raises(BudgetError, match="no prices"):
        await run(answering(model, url), "Hi", budget=CAPPED)


async def test_without_the_extra_a_hosted_model_has_no_price(monkeypatch):
    monkeypatch.setitem(sys.modules, "genai_prices.data_snapshot", None)
    assert await spent("gpt-4o", f"{OPENAI}/not-seen-before") == (0, 1)


async def test_a_replay_has_the_recorded_costs_and_counts(tmp_path):
    reply = Reply("ok", usage=Usage(input_tokens=1_000_000, cache_write_tokens=500_000))
    prices = (Pricing(1, 1, cache_write=3), Pricing(0, 0), None)
    graph = seq(*(Agent(f"a{n}", Scripted(reply, pricing=p)) for n, p in enumerate(prices)))
    recorded = await run(graph, "Hi", report=tmp_path)
    replay = Replay(recorded.report_path)

    assert (recorded.usage.cost_usd, recorded.usage.unpriced_calls) == (2, 1)
    assert (await run(graph, "Hi", provider=replay)).usage == recorded.usage
    with pytest.raises(BudgetError, match="no prices"):
        await run(graph, "Hi", provider=replay, budget=CAPPED)
