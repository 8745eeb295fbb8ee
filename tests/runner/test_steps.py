import asyncio
import contextlib
from dataclasses import dataclass, field

import pytest

from tests.models import Responder, add, forever, said
from thena import (
    Agent,
    DefinitionError,
    Image,
    Message,
    Reply,
    Workflow,
    branch,
    each,
    loop,
    parallel,
    run,
    seq,
)
from thena.testing import Scripted, call


@dataclass
class Notes:
    seen: list = field(default_factory=list)


def speaker(name, *replies, **options):
    return Agent(name, Scripted(*replies), **options)


def echo(name="echo"):
    return Agent(name, Responder(lambda request: request.messages[-1].content.upper()))


async def test_seq_runs_in_order_on_one_history():
    result = await run(seq(speaker("a", "one"), speaker("b", "two")), "go")
    assert [(m.agent, m.content) for m in result.history] == [
        (None, "go"),
        ("a", "one"),
        ("b", "two"),
    ]
    assert (result.output, str(result), result.status) == ("two", "two", "done")


async def test_a_function_step_sets_the_output_unless_it_returns_none():
    async def shout(ctx):
        return ctx.output.upper()

    assert (await run(seq(speaker("a", "hi"), shout, lambda ctx: None), "go")).output == "HI"
    assert (await run(seq(speaker("a", "hi"), lambda ctx: 0), "go")).output == 0


async def test_a_workflow_as_a_step_shares_the_history_and_keeps_its_own_state():
    def note(word):
        return lambda ctx: ctx.state.seen.append(word)

    own = Workflow("own", seq(note("inner"), speaker("a", "hi")), state=Notes)
    outer = Workflow("outer", seq(own, Workflow("shared", note("shared"))), state=Notes)
    result = await run(outer, "go")
    assert result.state == Notes(["shared"])
    assert said(result.history) == [("user", "go"), ("assistant", "hi")]


async def test_a_state_with_required_fields_must_be_given():
    @dataclass
    class Order:
        number: int

    workflow = Workflow("w", lambda ctx: ctx.state.number, state=Order)
    assert (await run(workflow, "go", state=Order(7))).output == 7
    with pytest.raises(DefinitionError, match=r"run\(state="):
        await run(workflow, "go")


async def test_branches_see_no_sibling_and_merge_in_declared_order():
    second_done = asyncio.Event()

    async def slow(request):
        await second_done.wait()
        return "first"

    first = Agent("first", Responder(slow))
    second = seq(speaker("second", "second"), lambda ctx: second_done.set())
    after = lambda ctx: (ctx.output, ctx.outputs, [t and t.agent for t in ctx.turns])  # noqa: E731
    result = await run(seq(parallel(first, lambda ctx: "plain", second), after), "go")
    assert [m.content for m in result.history] == ["go", "first", "second"]
    assert said(first.provider.requests[0].messages) == [("user", "go")]
    assert result.output == ("second", ["first", "plain", "second"], ["first", None, "second"])


async def test_branches_share_the_state_and_merge_their_memory():
    def remember(word):
        return lambda ctx: ctx.memory.append(word) or ctx.state.seen.append(ctx.memory.copy())

    step = seq(parallel(remember("a"), remember("b")), lambda ctx: ctx.memory)
    result = await run(Workflow("w", step, state=Notes), "go", memory=["old"])
    assert result.output == ["old", "a", "b"]
    assert result.state.seen == [["old", "a"], ["old", "b"]]


async def test_branches_in_a_loop_replace_their_own_memory_entries():
    body = parallel(*(speaker(n, f"{n}1", f"{n}2", output_to="memory") for n in "ab"))
    step = seq(loop(body, until=lambda ctx: ctx.iteration == 2), lambda ctx: ctx.memory)
    assert (await run(step, "go", memory=["a: mine"])).output == ["a: mine", "a: a2", "b: b2"]


@pytest.mark.parametrize(
    "edit",
    [
        lambda ctx: ctx.history.clear(),
        lambda ctx: setattr(ctx, "history", [Message("user", "other")]),
        lambda ctx: ctx.memory.clear(),
        lambda ctx: setattr(ctx, "memory", ["other"]),
    ],
)
async def test_a_branch_may_not_change_what_it_inherited(edit):
    with pytest.raises(DefinitionError, match="inherited"):
        await run(parallel(edit), "go", memory=["old"])


async def test_one_failure_cancels_the_other_branches_and_is_raised_as_itself():
    unwound = []

    async def waits(ctx):
        try:
            await forever()
        finally:
            await asyncio.sleep(0)
            unwound.append(True)

    with pytest.raises(KeyError):
        await run(parallel(waits, speaker("a", KeyError("broken")), waits), "go")
    assert unwound == [True, True]


async def test_a_branch_that_falls_short_is_not_hidden_by_the_last():
    step = parallel(speaker("a", Reply("cut", finish="length")), speaker("b", "fine"))
    assert (await run(step, "go")).status == "truncated"


async def test_loop_acts_until_the_agent_answers():
    agent = speaker("a", call("add", a=1, b=2), "three", tools=[add])
    result = await run(seq(loop(agent), lambda ctx: ctx.loop), "go")
    assert (result.output.iterations, result.output.stopped_by) == (2, "until")


async def test_a_loop_over_parallel_waits_for_every_branch_to_answer():
    slow = speaker("slow", call("add", a=1, b=2), "three", tools=[add])
    result = await run(loop(parallel(slow, speaker("quick", "one", "two"))), "go")
    assert (result.status, result.usage.chat_calls) == ("done", 4)


async def test_an_answer_from_before_the_loop_does_not_end_it():
    step = seq(speaker("a", "hi"), loop(lambda ctx: ctx.iteration, max_iterations=3))
    result = await run(step, "go")
    assert (result.output, result.status) == (3, "exhausted")


async def test_a_loop_stops_at_ten_iterations_unless_the_limit_is_lifted():
    counts = []
    step = loop(lambda ctx: ctx.iteration, on_exhausted=lambda ctx, n: counts.append(n))
    assert ((await run(step, "go")).status, counts) == ("exhausted", [10])
    lifted = loop(lambda c: c.iteration, until=lambda c: c.output == 70, max_iterations=None)
    assert (await run(lifted, "go")).output == 70


async def test_until_is_checked_before_the_limits():
    step = loop(speaker("a", "hi"), max_iterations=1, on_exhausted=lambda ctx, n: 1 / 0)
    assert (await run(step, "go")).status == "done"


async def test_only_failures_in_a_row_stop_a_loop():
    bad, good = call("nope"), call("add", a=1, b=1)
    agent = speaker("a", bad, [bad, good], "", bad, tools=[add])
    fails, ends = [], []
    step = loop(
        agent,
        max_fails=2,
        on_fail=lambda ctx, consecutive: fails.append(consecutive),
        on_exhausted=lambda ctx, iterations: ends.append((iterations, ctx.loop.stopped_by)),
    )
    assert (await run(step, "go")).status == "exhausted"
    assert (fails, ends) == ([1, 1, 2], [(4, "max_fails")])


async def test_each_loop_counts_its_own_failures_and_iterations():
    seen = []
    inner = loop(Agent("a", Responder(lambda request: "")), max_fails=2)
    step = loop(inner, lambda ctx: seen.append((ctx.iteration, ctx.loop.iterations)), max_fails=3)
    assert (await run(step, "go")).usage.chat_calls == 6
    assert seen == [(1, 2), (2, 2), (3, 2)]


async def test_with_on_exhausted_a_later_answer_makes_up_for_an_exhausted_loop():
    given_up = loop(lambda ctx: None, max_iterations=1, on_exhausted=lambda ctx, count: None)
    step = seq(given_up, speaker("a", "summary"))
    assert (await run(step, "go")).status == "done"


async def test_stop_ends_the_run_after_the_current_step():
    step = seq(loop(lambda ctx: ctx.stop() or "last", speaker("never")), speaker("never"))
    result = await run(step, "go")
    assert (result.status, result.output, result.usage.chat_calls) == ("stopped", "last", 0)


async def test_stop_inside_until_ends_the_loop_there():
    result = await run(loop(lambda ctx: ctx.iteration, until=lambda ctx: ctx.stop()), "go")
    assert (result.status, result.output) == ("stopped", 1)


@pytest.mark.parametrize(("prompt", "output"), [("b", "B"), ("z", "other")])
async def test_branch_runs_the_selected_route_or_the_default(prompt, output):
    routes = {"a": lambda ctx: "A", "b": lambda ctx: "B"}
    step = branch(lambda ctx: ctx.history[0].content, routes, default=lambda ctx: "other")
    assert (await run(step, prompt)).output == output


async def test_a_selection_with_no_route_names_the_routes():
    with pytest.raises(DefinitionError, match=r"returned 'z', but the routes are \['a'\]"):
        await run(branch(lambda ctx: "z", {"a": echo()}), "go")


async def test_each_gives_every_item_its_own_history_and_collects_in_order():
    agent = echo()
    step = each(lambda ctx: ["a", {"b": 1}], seq(agent, lambda ctx: (ctx.item, ctx.output)))
    result = await run(step, "go", memory=["note"])
    assert result.output == [("a", "A"), ({"b": 1}, '{"B":1}')]
    assert said(result.history) == [("user", "go")]
    system, prompt = agent.provider.requests[0].messages
    assert "note" in system.content
    assert prompt.content == "a"


async def test_an_item_may_be_an_image():
    image = Image.from_url("https://example.com/cat.png")
    result = await run(each(lambda ctx: [image], lambda ctx: ctx.history[0].images), "go")
    assert result.output == [(image,)]


async def test_each_keeps_to_its_concurrency():
    running, most = set(), 0

    async def work(ctx):
        nonlocal most
        running.add(ctx.item)
        most = max(most, len(running))
        for _ in range(5 - ctx.item % 5):
            await asyncio.sleep(0)
        running.remove(ctx.item)
        return ctx.item

    result = await run(each(lambda ctx: range(20), work, concurrency=3), "go")
    assert (result.output, most) == (list(range(20)), 3)


async def test_each_over_nothing_gives_an_empty_list_and_a_string_is_refused():
    assert (await run(each(lambda ctx: [], echo()), "go")).output == []
    with pytest.raises(DefinitionError, match="must return a list, not str"):
        await run(each(lambda ctx: "abc", echo()), "go")


async def test_a_branch_that_swallows_its_cancellation_takes_no_further_step():
    async def stubborn(ctx):
        with contextlib.suppress(asyncio.CancelledError):
            await forever()

    after = speaker("never")
    with pytest.raises(KeyError):
        await run(parallel(seq(stubborn, after), speaker("a", KeyError())), "go")
    assert not after.provider.requests


async def test_branches_that_make_no_output_do_not_hide_a_cut_reply():
    step = seq(speaker("a", Reply("cut", finish="length")), parallel(lambda ctx: None))
    assert (await run(step, "go")).status == "truncated"
