"""A replay makes the recorded model calls: no fewer, no more, and each for what is new in it."""

import asyncio
import json
import sys
from contextlib import suppress

import pytest
from msgspec.structs import replace

from tests.recording.runs import KEY, echo
from thena import (
    Agent,
    App,
    Budget,
    Message,
    Plugin,
    ProviderError,
    ReplayError,
    Reply,
    Report,
    branch,
    loop,
    parallel,
    run,
    seq,
    tool,
)
from thena.checkpoints import SqliteCheckpoints
from thena.testing import Replay, Scripted, call

UNUSED = r"ended without a model call at \S+/chat1"


def saying(*replies, name="agent", **options):
    return Agent(name, Scripted(*replies), **options)


def rounds(count, **options):
    replies = [call("echo", text=str(number)) for number in range(count)]
    return loop(saying(*replies, "Done.", tools=[echo]), **{"max_iterations": None} | options)


def asking(prompts, *answers):
    agent = saying(*answers)

    async def step(ctx):
        return [(await ctx.run(agent, prompt)).text for prompt in prompts]

    return step


def trying(times):
    async def chat(request, ctx, call_next):
        for _ in range(times):
            with suppress(ProviderError):
                await call_next(request)
        return Reply("Tried.")

    return [Plugin("trying", chat=chat)]


async def test_a_shorter_loop_is_refused(record, replay):
    await record(rounds(3))

    with pytest.raises(ReplayError, match=UNUSED):
        await replay(rounds(3, max_iterations=2))


@pytest.mark.parametrize("reply", ["Two.", ProviderError("down")], ids=["answer", "failure"])
async def test_a_dropped_step_is_refused(reply, record, replay):
    first = saying("One.")
    await record(seq(first, saying(reply, name="last", on_error=lambda error, ctx: "Handled.")))

    with pytest.raises(ReplayError, match=r"ended without a model call at \S+last/chat1"):
        await replay(seq(first))


async def test_another_route_is_refused(record, replay):
    def routed(choice):
        return branch(lambda ctx: choice, {"model": saying("Hi."), "code": lambda ctx: "Hi."})

    await record(routed("model"))

    with pytest.raises(ReplayError, match=UNUSED):
        await replay(routed("code"))


async def test_an_early_stop_is_refused(record, replay):
    def steps(stops):
        return seq(lambda ctx: ctx.stop() if stops else None, saying("Hi."))

    await record(steps(False))

    with pytest.raises(ReplayError, match=UNUSED):
        await replay(steps(True))


async def test_a_smaller_budget_is_refused_and_reported_as_a_failure(record, replay, tmp_path):
    await record(rounds(3))

    with pytest.raises(ReplayError, match=UNUSED):
        await replay(rounds(3), budget=Budget(max_chat_calls=2), report=tmp_path, run_id="two")

    assert json.loads((tmp_path / "two/report.json").read_text())["status"] == "failed"


@pytest.mark.parametrize("first", ["One.", ProviderError("down")], ids=["answer", "failure"])
async def test_a_plugin_that_tries_fewer_times_is_refused(first, record, replay):
    await record(saying(first, "Two."), plugins=trying(2))

    assert (await replay(saying(), plugins=trying(2))).usage.chat_calls == 2
    with pytest.raises(ReplayError, match=UNUSED):
        await replay(saying(), plugins=trying(1))


async def test_a_plugin_that_repeats_a_single_call_is_refused(record, replay):
    await record(saying("One."), plugins=trying(1))

    with pytest.raises(ReplayError, match="more than the one time"):
        await replay(saying(), plugins=trying(2))


@pytest.mark.parametrize("prompts", ["", "x", "yx"])
async def test_fewer_nested_runs_are_refused(prompts, record, replay):
    await record(asking("xyx", "1", "2", "3"))

    with pytest.raises(ReplayError, match=UNUSED):
        await replay(asking(prompts))


async def test_nested_runs_with_one_prompt_each_get_a_reply_of_their_own(record, replay):
    await record(asking("xxyy", "1", "2", "3", "4"))

    assert (await replay(asking("yyxx"))).output == ["3", "4", "1", "2"]


async def test_a_paused_and_resumed_run_replays_with_its_pause_or_without(tmp_path):
    def graph(needs_approval):
        @tool(approval=needs_approval)
        def pay() -> str:
            """Pay."""
            return "Paid."

        return loop(saying(call("pay"), "Done.", tools=[pay]))

    async def pause_and_resume(run_id, **options):
        store = SqliteCheckpoints(tmp_path / "runs.db", fsync=False)
        async with App(graph(True), checkpoints=store, **options) as app:
            [pending] = (await app.run("Go", run_id=run_id)).pending
            return await app.resume(run_id, {pending.id: True})

    await pause_and_resume("one", report=tmp_path)
    provider = Replay(tmp_path / "one")

    assert (await pause_and_resume("two", provider=provider)).output == "Done."
    assert (await run(graph(False), "Go", provider=provider)).output == "Done."


async def test_a_failed_run_fails_with_its_own_error(record, replay):
    step = seq(saying("One."), lambda ctx: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        await record(step)

    with pytest.raises(ZeroDivisionError):
        await replay(step)


async def test_a_run_that_failed_and_was_resumed_replays_in_one_go(replay, tmp_path):
    step = seq(saying("One."), asking("xy", "1", ProviderError("down"), "2"))
    store = SqliteCheckpoints(tmp_path / "runs.db", fsync=False)
    async with App(step, checkpoints=store, report=tmp_path) as app:
        with pytest.raises(ProviderError):
            await app.run("Go", run_id="one")
        await app.resume("one")

    assert (await replay(step)).output == ["1", "2"]


async def test_a_run_over_its_budget_replays(record, replay):
    await record(rounds(3), budget=Budget(max_chat_calls=2))

    assert (await replay(rounds(3), budget=Budget(max_chat_calls=2))).status == "over_budget"


async def test_a_reply_from_a_cache_is_not_missed(record, replay):
    def cache():
        replies = {}

        async def chat(request, ctx, call_next):
            if request.messages not in replies:
                replies[request.messages] = await call_next(request)
            return replies[request.messages]

        return [Plugin("cache", chat=chat)]

    await record(asking("xx", "1"), plugins=cache())

    assert (await replay(asking("xx"), plugins=cache())).output == ["1", "1"]


async def test_a_question_about_a_call_amid_prose_replays(record, replay):
    written = '{"name": "echo", "arguments": {"text": "a"}}'
    step = loop(saying(f"I could use {written} for that.", written, "Done.", tools=[echo]))
    recorded, replayed = await record(step), await replay(step)

    assert (replayed.output, replayed.usage) == ("Done.", recorded.usage)
    assert (replayed.usage.chat_calls, replayed.usage.tool_calls) == (3, 1)


async def test_runs_at_once_each_use_the_whole_recording(record, tmp_path):
    await record(rounds(3))
    provider = Replay(tmp_path / "one")
    runs = [run(rounds(3, max_iterations=most), "Go", provider=provider) for most in (9, 2, 9)]

    first, short, last = await asyncio.gather(*runs, return_exceptions=True)

    assert (first.output, type(short), last.output) == ("Done.", ReplayError, "Done.")


async def test_a_change_early_in_a_long_history_is_noticed(record, replay):
    def editing(text):
        async def chat(request, ctx, call_next):
            if len(request.messages) > 80:
                edited = Message("user", text), *request.messages[1:]
                request = replace(request, messages=edited)
            return await call_next(request)

        return [Plugin("editing", chat=chat)]

    await record(rounds(45), plugins=editing("Go"))

    with pytest.raises(ReplayError, match=r"-user \| Go\n\+user \| Stop"):
        await replay(rounds(45), plugins=editing("Stop"))


def branches(size):
    pair = [saying(*(f"{name} {n}" for n in range(size)), name=name) for name in "ab"]
    return loop(parallel(*pair), until=lambda ctx: False, max_iterations=size)


def masked_answers(size):
    agent = saying(*(f"{number}: {KEY}" for number in range(size)))
    return seq(*[agent] * size, saying("Done.", name="last"))


def nested_runs(size):
    prompts = [f"Item {number}" for number in range(size)]
    return asking(prompts, *prompts)


@pytest.mark.parametrize("graph", [rounds, branches, masked_answers, nested_runs])
async def test_four_times_the_calls_take_four_times_the_work(graph, tmp_path):
    async def work(size):
        lines = 0

        def count(frame, event, argument):
            nonlocal lines
            lines += 1
            return (
                count
                if {"testing", "recording"} & {*frame.f_globals["__name__"].split(".")}
                else None
            )

        recorded = await run(graph(size), "Go", report=Report(tmp_path, html=False))
        outer = sys.gettrace()
        sys.settrace(count)
        try:
            await run(graph(size), "Go", provider=Replay(recorded.report_path))
        finally:
            sys.settrace(outer)
        return lines

    assert await work(80) < 4.5 * await work(20)
