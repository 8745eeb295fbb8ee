"""When something goes wrong, nothing that was done is lost and no secret is told."""

import asyncio
import threading
from dataclasses import dataclass

import pytest

from tests.durable.resumes import with_every_resume
from tests.models import Responder, add, assert_paired, calls_then_answers, forever
from thena import Agent, App, RunContext, ToolCall, each, loop, parallel, run, run_sync, tool
from thena.testing import Scripted, call


class UnprintableError(Exception):
    def __str__(self):
        raise RuntimeError("no words")


def apologize(error, ctx):
    return "sorry"


@pytest.mark.parametrize("failing", ["tool", "before_tool", "after_tool"])
async def test_on_error_keeps_the_finished_tools_in_the_history(failing):
    async def fail(where):
        if where == failing:
            for _ in range(30):
                await asyncio.sleep(0)
            raise ValueError("jammed")

    @tool
    async def jam() -> None:
        await fail("tool")

    agent = Agent(
        "a",
        Scripted([call("add", a=1, b=2), call("jam"), call("hang")]),
        tools=[add, jam, tool(lambda: forever(), name="hang", description="Hang.")],
        tool_errors="raise",
        before_tool=lambda call, ctx: fail(call.name == "jam" and "before_tool"),
        after_tool=lambda call, result, ctx: fail(call.name == "jam" and "after_tool"),
        on_error=apologize,
    )
    history = (await run(agent, "go")).history

    assert_paired(history)
    assert [message.is_error for message in history[2:5]] == [False, True, True]
    assert (history[2].content, history[5].content) == ("3", "sorry")
    assert ("unknown" in history[3].content) == (failing != "before_tool")


def cleanup_of(kind, done):
    async def awaited():
        await asyncio.sleep(0)
        done.set()

    return awaited if kind == "async" else done.set


@pytest.mark.parametrize("kind", ["sync", "async"])
async def test_a_cleanup_that_a_thread_defers_after_its_run_still_runs(kind):
    started, ended, done = threading.Event(), threading.Event(), threading.Event()

    @tool
    def boot(ctx: RunContext) -> None:
        started.set()
        ended.wait(10)
        ctx.defer(cleanup_of(kind, done))

    async with App(Agent("a", Scripted(call("boot")), tools=[boot])) as app:
        async with app.start("go"):
            await asyncio.to_thread(started.wait, 10)
        ended.set()
        assert await asyncio.to_thread(done.wait, 10)


@pytest.mark.parametrize("kind", ["sync", "async"])
def test_a_cleanup_that_is_deferred_after_run_sync_has_returned_still_runs(kind):
    contexts, done = [], threading.Event()
    run_sync(lambda ctx: contexts.append(ctx), "go")
    contexts[0].defer(cleanup_of(kind, done))

    assert done.wait(10)


async def test_a_validators_words_are_masked_before_the_model_reads_them():
    @dataclass
    class Order:
        number: int

        def __post_init__(self):
            if self.number == 1:
                raise ValueError("not in postgres://shop:hunter2secret@db/orders")

    model = Scripted('{"number": 1}', '{"number": 2}')
    result = await run(Agent("a", model, output=Order), "go")

    repair = model.requests[1].messages[-1].content
    assert (result.output, "not in postgres" in repair) == (Order(2), True)
    assert "hunter2secret" not in repair


async def test_an_exception_without_words_is_observed_answered_or_raised_as_itself():
    @tool
    async def jam() -> None:
        raise UnprintableError

    async def streamed(step):
        async with App(step) as app:
            return await app.start("go")

    observed = await streamed(Agent("a", Scripted(call("jam")), tools=[jam]))
    answered = await streamed(Agent("a", Scripted(UnprintableError()), on_error=apologize))
    with pytest.raises(UnprintableError):
        await streamed(Agent("a", Scripted(UnprintableError())))

    assert "UnprintableError" in observed.history[2].content
    assert answered.output == "sorry"


@pytest.mark.parametrize("given", ["", "same"])
async def test_calls_without_an_id_of_their_own_get_one_also_after_a_resume(given):
    calls = [ToolCall(given, "add", {"a": n, "b": 0}) for n in range(3)]
    twice = loop(
        Agent("a", Responder(lambda request: calls), tools=[add]),
        until=lambda ctx: ctx.iteration == 2,
    )
    once = loop(Agent("b", calls_then_answers(*calls), tools=[add]))

    for result in await with_every_resume(parallel(twice, once, each(lambda ctx: [1], once))):
        ids = {call.id for message in result.history for call in message.tool_calls}
        assert len(ids - {""}) == 9
        assert_paired(result.history)
