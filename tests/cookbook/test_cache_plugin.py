import cache_plugin
import pytest
from cache_plugin import reply_cache

from tests.cookbook.scripts import run_script
from tests.models import add, calls_then_answers
from thena import Agent, App, Reply, loop, seq
from thena.testing import Scripted, call


def cached(step, **options):
    return App(step, plugins=[reply_cache(scope=lambda ctx: ctx.data, **options)])


def test_the_second_answer_costs_no_model_call(capsys):
    run_script(cache_plugin, Scripted("Oslo."))
    assert capsys.readouterr().out == "Oslo. (model calls: 1)\nOslo. (model calls: 0)\n"


async def test_scopes_share_nothing_and_the_reply_used_longest_ago_goes():
    async with cached(Agent("a", Scripted(*"1234")), size=2) as app:
        assert [(await app.run("Hi", data=scope)).text for scope in "abacab"] == list("121314")


async def test_two_agents_that_ask_alike_keep_their_own_models():
    def forget(ctx):
        del ctx.history[1:]

    async with cached(seq(Agent("a", Scripted("A")), forget, Agent("b", Scripted("B")))) as app:
        assert (await app.run("Hi")).text == "B"


@pytest.mark.parametrize("broken", ["", Reply("Half", finish="length")])
async def test_a_broken_reply_is_not_kept(broken):
    async with cached(Agent("a", Scripted(broken, "Whole."))) as app:
        await app.run("Hi")
        assert (await app.run("Hi")).text == "Whole."


async def test_tools_still_run_when_the_replies_are_cached():
    adder = Agent("adder", calls_then_answers(call("add", a=1, b=2)), tools=[add])
    async with cached(loop(adder)) as app:
        await app.run("Hi")
        usage = (await app.run("Hi")).usage
    assert (usage.chat_calls, usage.tool_calls) == (0, 1)
