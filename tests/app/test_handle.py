import asyncio

import pytest

from tests.models import Responder, add, forever
from thena import (
    Agent,
    App,
    DefinitionError,
    Fallback,
    ProviderError,
    Reply,
    RunContext,
    loop,
    parallel,
    run,
    seq,
    tool,
)
from thena.events import NodeFinished, NodeStarted, ReasoningDelta, TextDelta
from thena.testing import Scripted, call


async def listed(items):
    return [item async for item in items]


async def test_text_streams_the_answers_without_markup_or_reasoning():
    markup = '<think>Sum it.</think><tool_call>{"name": "add", "arguments": {"a": 1, "b": 2}}'
    agent = Agent("a", Scripted(markup, "It is 3."), tools=[add])
    async with App(loop(agent)) as app, app.start("go") as started:
        assert await listed(started.text()) == ["It ", "is ", "3."]
        events = await listed(started.events())
        assert (await started).run_id == started.id
    assert "".join(e.text for e in events if isinstance(e, ReasoningDelta)) == "Sum it."


async def test_a_plain_run_does_not_stream():
    model = Scripted("hi")
    await run(Agent("a", model), "go")
    assert model.requests[0].on_text is None


async def test_late_subscribers_get_everything_and_can_pick_an_agent():
    step = parallel(Agent("a", Scripted("one two")), Agent("b", Scripted("three")))
    async with App(step) as app:
        started = app.start("go")
        await started
        assert await listed(started.text("b")) == ["three"]
        assert await listed(started.text(agent="a")) == ["one ", "two"]


async def test_events_form_a_tree_with_stable_paths():
    async def events():
        agent = Agent("a", Scripted(call("add", a=1, b=2), "3"), tools=[add])
        async with App(seq(loop(agent), lambda ctx: ctx.annotate(score=1))) as app:
            return await listed(app.start("go").events())

    first, second = await events(), await events()
    started = [e for e in first if isinstance(e, NodeStarted)]
    kinds = {e.path: e.kind for e in started}
    assert [(kinds.get(e.parent), e.kind) for e in started] == [
        (None, "workflow"),
        ("workflow", "loop"),
        ("loop", "agent"),
        ("agent", "chat"),
        ("agent", "tool"),
        ("loop", "agent"),
        ("agent", "chat"),
        ("workflow", "function"),
    ]
    assert len(kinds) == len(started)
    assert [e.path for e in first] == [e.path for e in second]
    assert [e.agent for e in first if isinstance(e, TextDelta)] == ["a"]
    assert first[-2].data == {"score": 1}


@pytest.mark.parametrize(
    "agent",
    [
        Agent("a", Responder(lambda request: "all at once")),
        Agent("a", Scripted(), run=lambda text, ctx: "all at once"),
        Agent("a", Scripted(KeyError()), on_error=lambda error, ctx: "all at once"),
    ],
)
async def test_an_answer_that_no_model_streamed_arrives_as_one_piece(agent):
    async with App(agent) as app:
        assert await listed(app.start("go").text()) == ["all at once"]


async def test_iterating_raises_the_runs_failure_after_its_events():
    seen = []
    async with App(Agent("a", Scripted(ProviderError("down")))) as app:
        with pytest.raises(ProviderError):
            async for event in app.start("go").events():
                seen.append(event)
    assert (seen[-1].status, seen[-1].error) == ("error", "ProviderError: down")


async def test_fallback_does_not_take_over_once_text_has_streamed():
    def drops(request):
        request.on_text("Half")
        raise ProviderError("dropped")

    async with App(Agent("a", Fallback(Responder(drops), Scripted("spare")))) as app:
        with pytest.raises(ProviderError, match="dropped"):
            await app.start("go")


@pytest.mark.parametrize("how", ["cancel", "leave", "aclose", "await"])
async def test_cancelling_unwinds_the_run_and_its_cleanups(how):
    waiting, log = asyncio.Event(), []

    @tool
    async def wait(ctx: RunContext) -> str:
        async def slow_cleanup():
            await asyncio.sleep(0)
            log.append(("cleaned", ctx.cancelled))

        ctx.defer(slow_cleanup)
        waiting.set()
        await forever()

    agent = Agent("a", Scripted(call("wait")), tools=[wait], on_error=lambda e, ctx: "hidden")
    async with App(agent) as app:
        async with app.start("go") as started:
            awaiting = asyncio.ensure_future(started)
            await waiting.wait()
            if how == "aclose":
                await app.aclose()
                assert log
            elif how != "leave":
                (started if how == "cancel" else awaiting).cancel()
                await asyncio.wait([awaiting])
                assert log
        with pytest.raises(asyncio.CancelledError):
            await awaiting
    assert log == [("cleaned", True)]
    finished = []
    with pytest.raises(asyncio.CancelledError):
        async for event in started.events():
            if isinstance(event, NodeFinished):
                finished.append(event.status)
    assert finished == ["ok", "cancelled", "cancelled", "cancelled"]


async def test_a_tool_that_swallows_the_cancellation_does_not_keep_the_run_going():
    waiting = asyncio.Event()

    @tool
    async def stubborn() -> str:
        try:
            waiting.set()
            await forever()
        except asyncio.CancelledError:
            return "still here"

    model = Scripted(call("stubborn"), "never")
    async with App(loop(Agent("a", model, tools=[stubborn]))) as app, app.start("go"):
        await waiting.wait()
    assert len(model.requests) == 1


async def test_a_loop_that_never_waits_can_be_cancelled():
    async with App(loop(lambda ctx: None, max_iterations=None)) as app:
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(app.run("go"), 0.01)


async def test_cleanups_run_last_first_even_when_one_fails(caplog):
    order = []

    def step(ctx):
        ctx.defer(lambda: order.append(1))
        ctx.defer(lambda: 1 / 0)
        ctx.defer(lambda: order.append(3))
        raise KeyError("the run's own failure")

    with pytest.raises(KeyError):
        await run(step, "go")
    assert order == [3, 1]
    assert "ZeroDivisionError" in caplog.text


async def test_defer_takes_a_function():
    with pytest.raises(DefinitionError, match="takes the function"):
        await run(lambda ctx: ctx.defer(None), "go")


async def test_cancelling_during_a_cleanup_lets_it_finish():
    cleaning, release, log = asyncio.Event(), asyncio.Event(), []

    async def cleanup():
        cleaning.set()
        await release.wait()
        log.append("finished")

    async with App(lambda ctx: ctx.defer(cleanup)) as app, app.start("go") as started:
        await cleaning.wait()
        started.cancel()
        asyncio.get_running_loop().call_soon(release.set)
    assert log == ["finished"]


async def test_a_run_cancelled_at_once_runs_nothing_and_leaves_its_report(tmp_path):
    ran = []
    async with App(ran.append, report=tmp_path) as app, app.start("go", run_id="r"):
        pass
    assert ran == []
    assert '"status":"cancelled"' in (tmp_path / "r/report.json").read_text()


async def test_markup_beside_a_native_call_is_not_shown():
    reply = Reply('<tool_call>{"name": "add"}</tool_call>', tool_calls=[call("add", a=1, b=2)])
    async with App(loop(Agent("a", Scripted(reply, "3"), tools=[add]))) as app:
        assert await listed(app.start("go").text()) == ["3"]
