"""Work that fell short ends the run with its status, and feeds no later step."""

import asyncio

import pytest

from tests.durable.resumes import with_every_resume
from tests.models import Responder, add, calls_then_answers, said
from thena import (
    Agent,
    App,
    Budget,
    OutputError,
    Reply,
    Workflow,
    as_tool,
    branch,
    each,
    loop,
    parallel,
    run,
    seq,
)
from thena.testing import Scripted, call

CUT, BLANK, REFUSED = Reply("Dear", finish="length"), Reply(""), Reply("No.", finish="refusal")


def saying(reply, name="writer", **options):
    return Agent(name, Responder(lambda request: reply), **options)


def never(ctx):
    return False


def send(ctx):
    ctx.memory.append("sent")
    return "sent"


SHORT = {
    "cut": (saying(CUT), "truncated", "Dear"),
    "blank": (saying(BLANK), "unanswered", ""),
    "refused": (saying(REFUSED), "unanswered", "No."),
    "max_iterations": (loop(saying("draft"), until=never, max_iterations=2), "exhausted", "draft"),
    "max_fails": (loop(saying(BLANK), max_fails=2), "exhausted", ""),
    "loop left on a cut reply": (loop(saying(CUT), until=lambda ctx: True), "truncated", "Dear"),
}
PLACES = {
    "seq": lambda step: seq(step, send),
    "branch": lambda step: branch(lambda ctx: 1, {1: step}),
    "default route": lambda step: branch(lambda ctx: 2, {1: send}, default=step),
    "workflow": lambda step: Workflow("inner", seq(step, send), state=dict),
    "parallel": lambda step: parallel(saying("fine", "other"), seq(step, send)),
    "each": lambda step: each(lambda ctx: ["one"], seq(step, send)),
}
each_shortfall = pytest.mark.parametrize(("step", "status", "text"), SHORT.values(), ids=SHORT)


@each_shortfall
@pytest.mark.parametrize("place", PLACES)
async def test_it_ends_the_run_with_the_work_so_far_also_after_a_resume(place, step, status, text):
    graph = seq(saying("notes", "first"), PLACES[place](step), send)
    plain = await run(graph, "go")

    assert (plain.status, plain.output) == (status, [text] if place == "each" else text)
    assert said(plain.history)[:2] == [("user", "go"), ("assistant", "notes")]
    for result in await with_every_resume(graph):
        assert (result.status, result.output) == (plain.status, plain.output)
        assert result.history == plain.history


@each_shortfall
async def test_it_ends_a_streamed_run(step, status, text):
    async with App(seq(step, send)) as app, app.start("go") as started:
        streamed = "".join([piece async for piece in started.text()])
        result = await started

    assert (result.status, result.output) == (status, text)
    assert text in streamed


@each_shortfall
async def test_a_sibling_that_is_under_way_finishes(step, status, text):
    async def slow(ctx):
        for _ in range(50):
            await asyncio.sleep(0)
        return "whole"

    result = await run(seq(parallel(step, slow), send), "go")

    assert (result.status, result.output) == (status, "whole")


async def test_each_keeps_its_finished_items_and_starts_no_more():
    model = Scripted("one", CUT, "three")
    items = each(lambda ctx: [1, 2, 3], Agent("writer", model), concurrency=1)
    result = await run(seq(items, send), "go")

    assert (result.status, result.output) == ("truncated", ["one", "Dear", None])
    assert len(model.requests) == 2


@each_shortfall
async def test_it_ends_a_nested_run_and_the_caller_decides(step, status, text):
    async def caller(ctx):
        inner = await ctx.run(seq(step, send), "write")
        await ctx.run(saying("more"), "write")
        return [inner.status, inner.output]

    for result in await with_every_resume(loop(caller, until=lambda ctx: True)):
        assert (result.status, result.output) == ("done", [status, text])


@each_shortfall
async def test_behind_a_tool_it_is_an_error_result(step, status, text):
    write = as_tool(seq(step, send), "write", "Write it.")
    boss = Agent("boss", calls_then_answers(call("write", prompt="x")), tools=[write])

    for result in await with_every_resume(loop(boss)):
        assert (result.status, result.history[2].is_error) == ("done", True)
        assert status in result.history[2].content


@pytest.mark.parametrize("reply", [CUT, BLANK, REFUSED], ids=["cut", "blank", "refused"])
async def test_a_loop_of_one_agent_that_ends_on_it_feeds_nothing(reply):
    model = Scripted(call("add", a=1, b=2), *[reply] * 9)
    result = await run(seq(loop(Agent("writer", model, tools=[add])), send), "go")

    assert result.status in ("truncated", "unanswered", "exhausted")
    assert (result.output, result.history[2].content) == (reply.content, "3")


@each_shortfall
@pytest.mark.parametrize("place", ["seq", "workflow", "parallel", "each"])
async def test_a_loops_body_goes_on_and_may_mend_it(place, step, status, text):
    body = loop(PLACES[place](step), lambda ctx: "mended", until=lambda ctx: True)
    result = await run(seq(body, lambda ctx: f"{ctx.output} and sent"), "go")

    assert (result.status, result.output) == ("done", "mended and sent")


@pytest.mark.parametrize("limit", [{"max_iterations": 2}, {"max_fails": 2}])
async def test_on_exhausted_lets_the_run_go_on(limit):
    def note(ctx, iterations):
        ctx.state.append(iterations)

    graph = seq(loop(saying(BLANK), on_exhausted=note, **limit), send)
    for result in await with_every_resume(Workflow("w", graph, state=list)):
        assert (result.status, result.output, result.state) == ("done", "sent", [2])


@pytest.mark.parametrize("reply", [CUT, BLANK, REFUSED], ids=["cut", "blank", "refused"])
async def test_after_response_gets_only_whole_answers(reply):
    seen = []
    writer = Agent(
        "w", Scripted(reply, "whole"), after_response=lambda text, ctx: seen.append(text)
    )
    await run(loop(writer, until=lambda ctx: ctx.iteration == 2), "go")

    assert seen == ["whole"]


@pytest.mark.parametrize(
    ("status", "step"),
    [
        ("truncated", saying(Reply("12", finish="length"))),
        ("unanswered", saying(Reply("12", finish="refusal"))),
        ("exhausted", loop(saying("12"), until=never, max_iterations=1)),
        ("stopped", seq(saying("12"), lambda ctx: ctx.stop())),
        ("over_budget", seq(saying("12"), saying("13"))),
    ],
)
@pytest.mark.parametrize("kind", [int, str])
async def test_output_as_refuses_a_run_that_is_not_done(status, step, kind):
    result = await run(step, "go", budget=Budget(max_chat_calls=1))

    with pytest.raises(OutputError, match=status) as refusal:
        result.output_as(kind)
    assert refusal.value.text == "12"
