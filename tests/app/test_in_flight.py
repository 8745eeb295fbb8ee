"""What a caller can do with a run that it has started."""

import asyncio
import json
from contextlib import suppress
from itertools import count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.durable.stores import ListStore, PlainStore
from tests.models import Responder, add, assert_paired, forever, said
from tests.providers.hosted import hosted
from tests.runner.test_random_graphs import World, outlines, respond
from tests.stand_in import PROTOCOLS, Call, Says, StandIn
from thena import (
    Agent,
    Answer,
    App,
    OutputError,
    Provider,
    ProviderError,
    Reply,
    RunEndedError,
    as_tool,
    ask,
    each,
    handoffs,
    loop,
    parallel,
    seq,
    tool,
)
from thena.checkpoints import saved_run, saved_thread
from thena.events import NodeFinished
from thena.testing import Replay, Scripted, call


def sending(held, text, reply):
    """A reply during which the user sends `text`."""
    return lambda request: held[0].send(text) or reply


async def steered(graph, held, **options):
    async with App(graph, **options) as app:
        held.append(app.start("Go.", run_id="r"))
        return await held[0]


async def test_a_message_is_read_by_the_next_model_call():
    held = []
    model = Scripted(sending(held, "In French.", call("add", a=1, b=2)), "Trois.")
    result = await steered(loop(Agent("a", model, tools=[add])), held)
    assert said(model.requests[1].messages[-2:]) == [("tool", "3"), ("user", "In French.")]
    assert [one.role for one in result.history[2:]] == ["tool", "user", "assistant"]
    with pytest.raises(RunEndedError):
        held[0].send("Too late.")


async def test_a_loop_goes_on_to_answer_a_message_that_came_during_its_last_call():
    held = []
    model = Scripted(sending(held, "And?", "One."), "Two.")
    result = await steered(loop(Agent("a", model)), held)
    assert [one.content for one in result.history] == ["Go.", "One.", "And?", "Two."]


@pytest.mark.parametrize("wrap", [lambda agent: agent, lambda a: loop(a, max_iterations=1)])
async def test_a_message_that_no_call_follows_stays_in_the_history(wrap):
    held = []
    result = await steered(wrap(Agent("a", Scripted(sending(held, "And?", "One.")))), held)
    assert (result.status, said(result.history)[-1]) == ("done", ("user", "And?"))


async def test_a_message_passes_by_items_and_nested_runs():
    held, inner = [], Responder(lambda request: "Inner.")
    first = Agent("first", Scripted(sending(held, "Note this.", "Ok.")))
    aside = loop(Agent("inner", inner))
    graph = seq(
        first,
        each(lambda ctx: [None, "x"], aside),
        lambda ctx: ctx.run(aside, "y"),
        Agent("last", last := Scripted("Noted.")),
    )
    await steered(graph, held)
    assert [len(request.messages) for request in inner.requests] == [1, 1, 1]
    assert last.requests[0].messages[-1].content == "Note this."


async def test_a_message_outlasts_a_pause():
    held, store, last = [], ListStore(), Scripted("Ok.")
    graph = seq(
        Agent("a", Scripted(sending(held, "Hurry.", "Hi."))), ask("Well?"), Agent("b", last)
    )
    paused = await steered(graph, held, checkpoints=store)
    async with App(graph, checkpoints=store) as app:
        result = await app.resume("r", {paused.pending[0].id: Answer("Yes.")})
    assert [one.content for one in result.history] == ["Go.", "Hi.", "Hurry.", "Ok."]


async def test_stop_interrupts_a_tool_and_keeps_the_work_so_far():
    began, store = asyncio.Event(), ListStore()

    @tool
    async def hang() -> str:
        began.set()
        await forever()

    model = Scripted([call("add", a=1, b=2), call("hang")])
    graph = parallel(Agent("b", Scripted("Hi.")), loop(Agent("a", model, tools=[add, hang])))
    async with App(graph, checkpoints=store) as app:
        running = app.start("Go.", run_id="r")
        await began.wait()
        running.stop()
        result = await running
        running.stop()
    assert (result.status, (await saved_run(store, "r")).status) == ("stopped", "stopped")
    assert [one.content[:8] for one in result.history] == ["Go.", "Hi.", "", "3", "The call"]
    assert running.so_far == result and running.run_id == "r"


@settings(max_examples=60)
@given(outlines, st.integers(0, 40))
def test_after_a_stop_at_any_moment_the_history_is_whole(outline, ticks):
    world = World(Responder(respond))

    async def main():
        async with App(world.build(outline)) as app:
            running = app.start("go")
            for _ in range(ticks):
                await asyncio.sleep(0)
                assert_paired(running.so_far.history)
            running.stop()
            result = await running
            assert result.status == "stopped" or (ticks and result.status in ("done", "unanswered"))
            assert_paired(result.history)
            assert asyncio.all_tasks() == {asyncio.current_task()}
            world.assert_tidy()

    asyncio.run(main())


async def test_so_far_has_the_finished_work_after_a_failure_or_a_cancellation():
    failing = Scripted(call("add", a=1, b=2), ProviderError("Down."))
    graph = parallel(Agent("b", Scripted("Hi.")), loop(Agent("a", failing, tools=[add])))
    async with App(graph) as app:
        running = app.start("Go.")
        assert running.so_far.status == "running"
        with pytest.raises(ProviderError):
            await running
    so_far = running.so_far
    assert (so_far.status, so_far.usage.chat_calls) == ("failed", 3)
    assert [one.content for one in so_far.history] == ["Go.", "Hi.", "", "3"]

    reached = asyncio.Event()
    graph = seq(Agent("a", Scripted("Hi.")), lambda ctx: reached.set() or forever())
    async with App(graph) as app, app.start("Go.") as running:
        await reached.wait()
        assert (running.so_far.status, running.so_far.output) == ("running", "Hi.")
    assert (running.so_far.status, running.so_far.output) == ("cancelled", "Hi.")


class Typist(Provider):
    """Streams each reply in pieces of one size."""

    def __init__(self, size, *replies):
        self.size, self.replies = size, list(replies)

    async def chat(self, request):
        text = self.replies.pop(0)
        for start in range(0, len(text), self.size) if request.on_text else ():
            request.on_text(text[start : start + self.size])
        return Reply(text)


async def collected(graph, what):
    async with App(graph) as app, app.start("Go.") as running:
        return [one async for one in getattr(running, what)()]


async def test_partial_gives_a_typed_answer_as_it_grows_and_starts_again_at_a_repair():
    model = Typist(4, '{"a": [10, "x"]}', '```json\n{"a": [12], "bb": []}\n```')
    graph = seq(
        Agent("plain", Typist(1, '{"no": 1}')), Agent("a", model, output=dict[str, list[int]])
    )
    shown = await collected(graph, "partial")
    assert shown[:4] == [{}, {"a": []}, {"a": [10, ""]}, {"a": [10, "x"]}]
    assert shown[4:] == [{}, {"a": []}, {"a": [12]}, {"a": [12], "bb": []}]


values = st.recursive(
    st.none() | st.booleans() | st.integers(-999, 999) | st.text(max_size=6),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3)
    ),
    max_leaves=8,
)


def is_start_of(part, whole):
    if isinstance(part, dict):
        return all(is_start_of(value, whole[key]) for key, value in part.items())
    if isinstance(part, list):
        return len(part) <= len(whole) and all(map(is_start_of, part, whole))
    return whole.startswith(part) if isinstance(part, str) else part == whole


@settings(max_examples=80)
@given(st.lists(values, max_size=3), st.integers(1, 5), st.sampled_from([None, 1]), st.booleans())
def test_every_partial_value_is_a_start_of_the_whole(value, size, indent, escaped):
    text = json.dumps(value, indent=indent, ensure_ascii=escaped)
    agent = Agent("a", Typist(size, text), output={"type": "array"})
    shown = asyncio.run(collected(agent, "partial"))
    assert shown[-1] == value
    assert all(is_start_of(one, value) for one in shown)


async def test_a_long_answer_is_not_built_again_for_every_piece():
    agent = Agent("a", Typist(4, json.dumps(list(range(20_000)))), output=list[int])
    shown = await collected(agent, "partial")
    assert len(shown[-1]) == 20_000 and sum(map(len, shown)) < 150 * 20_000


def rejecting_first():
    tries = count()

    def hook(response, ctx):
        if next(tries) == 0:
            raise OutputError("Again.")
        return response.upper()

    return hook


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({}, "a secret"),
        ({"stream": False}, ""),
        ({"after_response": rejecting_first()}, "ALL CLEAR"),
        ({"after_response": rejecting_first(), "stream": True}, "a secretall clear"),
        ({"after_response": rejecting_first(), "stream": False}, ""),
        ({"run": lambda text, ctx: "Mine.", "stream": False}, ""),
    ],
)
async def test_an_agent_shows_only_what_it_may(options, text):
    graph = seq(
        Agent("a", Typist(2, "a secret", "all clear"), **options), Agent("b", Typist(2, "!"))
    )
    assert "".join(await collected(graph, "text")) == f"{text}!"


async def test_an_answer_that_its_hook_never_saw_is_not_shown():
    model = Scripted(Reply("a secret", finish="length"))
    assert await collected(Agent("a", model, after_response=lambda text, ctx: None), "text") == []


@pytest.mark.parametrize("output_to", ["history", "memory"])
@pytest.mark.parametrize("fails", [False, True])
async def test_an_answer_that_its_hook_has_not_passed_is_no_part_of_the_work(output_to, fails):
    judging, judged = asyncio.Event(), asyncio.Event()

    async def judge(response, ctx):
        judging.set()
        await judged.wait()
        raise LookupError

    agent = Agent("a", Scripted("A secret."), after_response=judge, output_to=output_to)
    async with App(seq(lambda ctx: "Earlier.", agent)) as app:
        running = app.start("go")
        await judging.wait()
        during = running.so_far
        (judged.set if fails else running.stop)()
        await asyncio.gather(running, return_exceptions=True)
    assert running.so_far.status == ("failed" if fails else "stopped")
    for result in (during, running.so_far):
        assert (result.output, said(result.history)) == ("Earlier.", [("user", "go")])


@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_a_strict_server_takes_the_history_after_a_stop_at_any_event(protocol):
    ids = map("call{}".format, count())

    def reply(seen):
        body = json.dumps(seen.body)
        if '"42"' in body or "tools" not in seen.body:
            return "Done."
        if "transfer_to_b" in json.dumps(seen.body["tools"]):
            return Says("One moment.", [Call("transfer_to_b", {}, next(ids))])
        nested = [Call("sub", {"prompt": "x"}, next(ids))] if '"sub"' in body else []
        return Says(calls=[*nested, Call("add", {"a": 40, "b": 2}, next(ids))], reasoning="Hm.")

    async with StandIn(default=reply, rules=hosted) as server:
        model, histories = server.provider(protocol), {}
        sub = as_tool(loop(Agent("sub", model, tools=[add])), "sub", "Nest.")
        desk = handoffs(Agent("a", model), Agent("b", model, tools=[sub, add]))
        for moment in count(0, 2):
            async with App(desk, checkpoints=ListStore()) as app:
                running, events = app.start("go"), count()
                async for _ in running.events():
                    if next(events) == moment:
                        running.stop()
                result = await running
            histories[repr(said(result.history))] = result.history
            if result.status == "done":
                break
        async with App(Agent("next", model)) as app:
            for history in histories.values():
                assert_paired(history)
                assert (await app.run("And?", history=history)).status == "done"
    assert len(histories) >= 4


async def test_only_one_of_several_loops_goes_on_for_a_message():
    held = []
    first = Agent("a", Scripted(sending(held, "More.", "One."), "Two."))
    graph = parallel(loop(first), loop(Agent("b", Scripted("Other."))))
    result = await steered(graph, held)
    assert [text for _, text in said(result.history)] == ["Go.", "One.", "More.", "Two.", "Other."]


async def test_a_loop_that_calls_no_model_goes_on_once_for_a_message():
    held = []

    def echo(text, ctx):
        if ctx.iteration == 1:
            held[0].send("More.")
        return text.upper()

    result = await steered(loop(Agent("a", Scripted(), run=echo)), held)
    assert [text for _, text in said(result.history)] == ["Go.", "GO.", "More.", "MORE."]


@pytest.mark.parametrize("first", [call("add", a=1, b=2), "One."], ids=["in a call", "at the end"])
async def test_a_steered_run_replays(first, tmp_path):
    held = []
    model = Scripted(sending(held, "In French.", first), sending(held, "Louder.", "Un."), "UN.")
    graph = loop(Agent("a", model, tools=[add]))
    result = await steered(graph, held, report=tmp_path)
    async with App(graph, provider=Replay(result.report_path)) as app:
        for _ in range(2):
            assert said((await app.run("Go.")).history) == said(result.history)
    assert result.output == "UN."


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("how", ["stop", "cancel"])
async def test_no_tool_and_no_step_starts_once_a_run_is_interrupted(how, nested):
    held, ran = [], []

    @tool
    async def pay() -> str:
        ran.append("pay")
        return "Paid."

    model = Scripted(lambda request: getattr(held[0], how)() or [call("pay"), call("pay")])
    payer = loop(Agent("a", model, tools=[pay]), on_exhausted=lambda ctx, n: ran.append(n))
    outer = Agent("b", Scripted(call("sub", prompt="x")), tools=[as_tool(payer, "sub", "Nest.")])
    with suppress(asyncio.CancelledError):
        await steered(outer if nested else payer, held)
    assert (ran, held[0].so_far.status) == ([], "stopped" if how == "stop" else "cancelled")
    assert_paired(held[0].so_far.history)


async def test_a_loop_that_is_stopped_between_its_turns_is_not_exhausted():
    held, gave_up = [], []
    body = loop(lambda ctx: held[0].stop(), on_exhausted=lambda ctx, n: gave_up.append(n))
    assert ((await steered(body, held)).status, gave_up) == ("stopped", [])


async def test_a_nested_run_that_is_stopped_halfway_gives_no_answer():
    held = []
    draft = Agent("draft", Scripted(lambda request: held[0].stop() or "Unchecked."))
    sub = as_tool(seq(draft, lambda ctx: "Checked."), "sub", "Nest.")
    result = await steered(Agent("a", Scripted(call("sub", prompt="x")), tools=[sub]), held)
    assert (result.status, result.history[-1].is_error) == ("stopped", True)


async def test_a_run_that_is_stopped_as_it_pauses_waits_for_nobody():
    held = []

    @tool(approval=lambda call, ctx: held[0].stop() or True)
    def refund() -> str:
        return "Paid."

    graph = Agent("a", Scripted(call("refund")), tools=[refund])
    result = await steered(graph, held, checkpoints=ListStore())
    assert (result.status, result.pending) == ("stopped", [])


async def test_so_far_takes_branches_in_as_they_all_end():
    reached = asyncio.Event()
    slow = seq(Agent("b", Scripted("Two.")), lambda ctx: reached.set() or forever())
    graph = parallel(Agent("a", Scripted("One.")), slow)
    async with App(graph) as app, app.start("Go.") as running:
        await reached.wait()
        assert (len(running.so_far.history), running.so_far.usage.chat_calls) == (1, 2)
    assert [one.content for one in running.so_far.history] == ["Go.", "One.", "Two."]


@pytest.mark.parametrize("end", ["done", "paused", "failed"])
async def test_a_cancel_at_any_moment_loses_no_message_and_agrees_with_the_store(end):
    last = {"done": lambda ctx: None, "paused": ask("Well?"), "failed": lambda ctx: 1 / 0}[end]
    graph, statuses = seq(Agent("a", Responder(lambda request: "Hi.")), last), set()
    for ticks in count():
        async with App(graph, checkpoints=(store := PlainStore())) as app:
            running = app.start("Go.", thread="t")
            running.send("And?")
            for _ in range(ticks):
                await asyncio.sleep(0)
            has_ended = running.so_far.status != "running"
            running.cancel()
            await asyncio.gather(running, return_exceptions=True)
        assert running.so_far.status == (await saved_run(store, running.id)).status
        for history in (running.so_far.history, (await saved_thread(store, "t")).history):
            assert [one.content for one in history if one.role == "user"] == ["Go.", "And?"]
        statuses.add(running.so_far.status)
        if has_ended:
            break
    assert statuses == {"cancelled", end}


async def test_a_cancel_agrees_with_the_report_that_is_being_written(tmp_path):
    async with App(Agent("a", Scripted("Hi.")), report=tmp_path) as app:
        running = app.start("Go.")
        async for event in running.events():
            if isinstance(event, NodeFinished) and "/" not in event.path:
                running.cancel()
        result = await running
    assert json.loads(result.report_path.read_bytes())["status"] == result.status == "done"
