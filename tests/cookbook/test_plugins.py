"""The recipes that are plugins."""

import authorisation_plugin
import cache_plugin
import pytest
from authorisation_plugin import authorisation, cancel_order
from cache_plugin import reply_cache

from tests.cookbook.scripts import last_message, run_script
from tests.models import add, calls_then_answers
from thena import Agent, App, Reply, as_tool, loop, run, seq
from thena.testing import Scripted, call


@pytest.fixture
def orders(monkeypatch):
    monkeypatch.setattr(authorisation_plugin, "ORDERS", orders := {1042: "packed"})
    return orders


@pytest.mark.parametrize(
    ("role", "name", "told", "status"),
    [
        ("viewer", "order_status", "done: packed", "packed"),
        ("viewer", "cancel_order", "not allowed to use cancel_order", "packed"),
        ("clerk", "cancel_order", "Order 1042 is cancelled.", "cancelled"),
    ],
)
def test_the_role_decides_which_tools_run(orders, capsys, role, name, told, status):
    model = Scripted(call(name, order=1042), last_message)
    run_script(authorisation_plugin, model, "--role", role)
    assert told in capsys.readouterr().out
    assert orders[1042] == status


@pytest.mark.parametrize(("role", "refused"), [("viewer", "cancel_order"), (None, "delegate")])
async def test_neither_a_sub_agent_nor_a_missing_role_gets_past(orders, role, refused):
    inner = Agent(
        "a", Scripted(call("cancel_order", order=1042), last_message), tools=[cancel_order]
    )
    delegate = as_tool(loop(inner), "delegate", "Have it done.")
    outer = Agent("b", Scripted(call("delegate", prompt="Cancel it.")), tools=[delegate])
    result = await run(outer, "Go", data=role, plugins=[authorisation({"viewer": {"delegate"}})])
    assert result.text == f"This user is not allowed to use {refused}."
    assert orders[1042] == "packed"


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
