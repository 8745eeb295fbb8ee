"""Approvals, questions and the client's own tools, in both protocols."""

import asyncio
from copy import deepcopy

import pytest

from tests.integrations.front_ends.shop import Shop
from tests.models import Responder, calls_then_answers, said
from thena import (
    Agent,
    DecisionError,
    ProviderError,
    ThreadBusyError,
    as_tool,
    ask,
    each,
    loop,
    parallel,
    seq,
)
from thena.checkpoints import saved_thread
from thena.testing import Scripted, call


@pytest.fixture
def shop():
    return Shop()


@pytest.mark.parametrize(
    ("decision", "paid", "result"),
    [
        ({}, [60], "Paid 60."),
        ({"edit": {"dollars": 20}}, [20], "Paid 20."),
        ({"approved": False, "reason": "Too late."}, [], "denied"),
    ],
)
async def test_a_call_waits_for_its_decision(connect, shop, decision, paid, result):
    client = connect(shop.clerk())
    asked = await client.say("Refund me")
    assert [*asked.calls.values()] == [("refund", {"dollars": 60})] and not shop.paid

    client.decide(*asked.tickets, **decision)
    seen = await client.send()

    assert shop.paid == paid and seen.text == "done" and not seen.calls
    assert seen.results.keys() == asked.calls.keys() and result in str(seen.results)
    assert decision.get("reason", result) in shop.last_heard.content


async def test_a_person_is_shown_the_call_as_it_will_run(connect, shop):
    def halve(asked, ctx):
        return call("refund", dollars=asked.arguments["dollars"] // 2)

    seen = await connect(shop.clerk(before_tool=halve)).say("Refund me")
    assert [*seen.calls.values()] == [("refund", {"dollars": 30})]


@pytest.mark.parametrize("bad", [{"edit": {"dollars": "all"}}, {"approved": None}])
async def test_a_decision_that_does_not_fit_leaves_the_call_pending(connect, shop, bad):
    client = connect(shop.clerk())
    [ticket] = (await client.say("Refund me")).tickets
    client.decide(ticket, **bad)
    with pytest.raises(DecisionError):
        await client.start()
    client.decide(ticket)
    await client.send()
    assert shop.paid == [60]


@pytest.mark.parametrize("head_start", [0, 10, 400])
async def test_an_approval_that_is_sent_twice_runs_its_tool_once(connect, shop, head_start):
    client = connect(shop.clerk())
    client.decide(*(await client.say("Refund me")).tickets)
    body = deepcopy(client.body())

    async def send_after(turns):
        for _ in range(turns):
            await asyncio.sleep(0)
        return await client.send(body)

    both = await asyncio.gather(send_after(0), send_after(head_start), return_exceptions=True)
    [refusal] = [one for one in both if isinstance(one, Exception)]
    assert isinstance(refusal, DecisionError | ThreadBusyError) and shop.paid == [60]


async def test_an_approval_that_another_overtakes_is_refused_as_stale(connect, shop, monkeypatch):
    client = connect(shop.clerk())
    client.decide(*(await client.say("Refund me")).tickets)
    store = client.app.checkpoints

    async def overtaken(*arguments):
        monkeypatch.undo()
        await client.send()
        return await store.claim(*arguments)

    monkeypatch.setattr(store, "claim", overtaken)
    with pytest.raises(DecisionError):
        await client.start()
    assert shop.paid == [60]


async def test_an_approval_from_another_thread_has_no_effect(connect, kind, shop):
    ada = connect(shop.clerk())
    bob = kind(ada.app, thread="bob")
    hers, his = await ada.say("Refund me"), await bob.say("Refund me")
    assert hers.calls == his.calls

    bob.extra["threadId"] = bob.extra["id"] = "ada"
    for forged in [*hers.tickets, *hers.calls]:
        bob.decide(forged)
        with pytest.raises(DecisionError):
            await bob.start()
    assert not shop.paid
    assert (await saved_thread(ada.app.checkpoints, "ada")).pending


async def test_a_made_up_result_does_not_stand_for_an_approval(connect, shop):
    client = connect(shop.clerk())
    asked = await client.say("Refund me")
    for id in [*asked.calls, *asked.tickets]:
        client.give(id, "Paid 1000.")
    await client.send()
    assert (await saved_thread(client.app.checkpoints, "ada")).pending
    assert not shop.paid and len(shop.model.requests) == 1


async def test_a_client_that_lost_its_history_is_shown_what_waits(connect, kind, shop):
    await (first := connect(shop.clerk())).say("Refund me")
    with pytest.raises(ThreadBusyError):
        await kind(first.app).say("Hello?")

    client = kind(first.app)
    seen = await client.send()
    assert [*seen.calls.values()] == [("refund", {"dollars": 60})]
    client.decide(*seen.tickets)
    assert (await client.send()).text == "done" and shop.paid == [60]


async def test_a_message_that_comes_with_a_decision_is_heard_even_if_it_repeats(connect, shop):
    client = connect(shop.clerk(model=Scripted(call("refund", dollars=60), "Paid.")))
    client.decide(*(await client.say("Please")).tickets)
    seen = await client.say("Please")
    assert seen.text == "Paid." and [*seen.results.values()] == ["Paid 60."]
    assert said(shop.model.requests[-1].messages)[-2:] == [("tool", "Paid 60."), ("user", "Please")]


async def test_a_decision_that_a_client_repeats_after_a_failure_is_passed_over(connect, shop):
    model = Scripted(call("refund", dollars=60), ProviderError("Down."), "It is paid.")
    client = connect(shop.clerk(model=model))
    client.decide(*(await client.say("Refund me")).tickets)
    assert (await client.send()).shortfall == "failed"
    assert (await client.say("Refund me")).text == "It is paid." and shop.paid == [60]


@pytest.mark.parametrize("given", [{"result": "Bergen"}, {"error": "No signal."}])
async def test_the_client_answers_an_external_tool(connect, shop, given):
    client = connect(shop.clerk(call("locate")))
    asked = await client.say("Where am I?")
    assert [*asked.calls.values()] == [("locate", {})] and not asked.results

    client.give(*asked.calls, **given)
    seen = await client.send()

    assert seen.text == "done" and not seen.results
    assert [shop.last_heard.content] == [*given.values()]
    assert shop.last_heard.is_error == ("error" in given)


async def test_an_earlier_result_does_not_answer_a_later_call(connect, shop):
    client = connect(each(lambda ctx: ["one"], shop.clerk(call("locate"))))
    for place in ("Bergen", "Oslo"):
        asked = await client.say("Where am I?")
        assert not (await client.send()).text
        client.give(*asked.calls, place)
        await client.send()
        assert shop.last_heard.content == place


async def test_calls_of_parallel_branches_can_be_answered_one_by_one(connect, shop):
    client = connect(parallel(shop.clerk(), shop.clerk(call("locate"))))
    asked = await client.say("Both")
    ids = {name: id for id, (name, _) in asked.calls.items()}

    client.decide(*asked.tickets)
    first = await client.send()
    client.give(ids["locate"], "Bergen")
    second = await client.send()

    assert first.results == {ids["refund"]: "Paid 60."} and not first.calls
    assert (first.text, second.text, shop.paid) == ("done", "done", [60])


async def test_a_nested_runs_call_is_approved_in_each_turn(connect, shop):
    billing = as_tool(shop.clerk(), "billing", "Handle money.")
    model = calls_then_answers(call("billing", prompt="Refund"))
    client = connect(loop(Agent("front", model, tools=[billing])))
    for _ in range(2):
        asked = await client.say("Refund me")
        client.decide(*asked.tickets)
        seen = await client.send()
        assert seen.results.keys() == asked.calls.keys() and not seen.calls
        assert [*seen.results.values()] == ["Paid 60.", "done"]
    assert shop.paid == [60, 60]


def forget(ctx):
    ctx.history.clear()


@pytest.mark.parametrize("before", [lambda ctx: None, forget])
async def test_a_question_takes_a_typed_answer(connect, before):
    graph = seq(before, ask("How many?", output=int), lambda ctx: f"{ctx.output + 1} then.")
    client = connect(graph)
    for _ in range(2):
        [(ticket, question)] = (await client.say("Order")).questions.items()
        client.answer(ticket, "many")
        with pytest.raises(DecisionError):
            await client.start()
        client.answer(ticket, 0)
        assert (question, (await client.send()).text) == ("How many?", "1 then.")
    history = (await saved_thread(client.app.checkpoints, "ada")).history
    assert said(history) == ([] if before is forget else [("user", "Order")] * 2)


async def test_a_question_that_is_withdrawn_frees_its_thread(connect):
    client = connect(ask("Sure?"))
    client.withdraw(*(await client.say("Order")).questions)
    assert (await client.send()).shortfall == "withdrawn"
    assert (await client.say("Order again")).questions


async def test_a_failure_after_a_first_question_leaves_the_thread_usable(connect):
    def respond(request):
        raise ProviderError("Down.")

    client = connect(seq(ask("Sure?"), Agent("clerk", Responder(respond))))
    client.answer(*(await client.say("Order")).questions, "Yes")
    assert (await client.send()).shortfall == "failed"
    assert (await client.say("Try again")).questions
