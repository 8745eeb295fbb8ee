"""Threads, on a built-in store and on one that knows only the protocol."""

import asyncio
import pickle
from contextlib import suppress
from dataclasses import dataclass, field, make_dataclass
from functools import partial
from pathlib import Path

import pytest

from tests.durable.stores import PlainStore
from tests.models import Responder, assert_paired, forever, said
from thena import (
    Agent,
    Answer,
    App,
    Approve,
    Budget,
    CheckpointError,
    ContextOverflowError,
    DefinitionError,
    Image,
    Message,
    ProviderError,
    RunClaimedError,
    RunContext,
    ThreadBusyError,
    Workflow,
    ask,
    each,
    handoffs,
    loop,
    parallel,
    run,
    run_sync,
    seq,
    tool,
)
from thena.checkpoints import MemoryCheckpoints, delete_thread, saved_run, saved_thread
from thena.errors import RunExistsError
from thena.testing import Replay, Scripted, call
from thena.wording import DEFAULT_CUE, MEDIA_REMOVED, NOT_RUN, OUTCOME_UNKNOWN

VERSION_2 = Path(__file__).with_name("thread_v2.jsonl")


@dataclass
class Notes:
    messages: int = 0
    log: list[str] = field(default_factory=list)


@dataclass
class Desk:
    """A run's `data`."""

    ran: list[str] = field(default_factory=list)
    hanging: asyncio.Event = field(default_factory=asyncio.Event)


@tool
async def pay(ctx: RunContext) -> str:
    """Pay."""
    ctx.data.ran.append(f"{ctx.run_id} pay")
    return "paid"


@tool
async def hang(ctx: RunContext) -> str:
    """Never end."""
    ctx.data.hanging.set()
    await forever()


@tool(approval=True)
async def refund(amount: int = 1) -> str:
    """Refund."""
    return f"refunded {amount}"


def obey(request):
    """Calls the tools that the last message names. It fails after them if that says so."""
    asked = [m.content for m in request.messages if m.role == "user" and m.content != DEFAULT_CUE]
    words = asked[-1].split()
    names = [word for word in words if word in ("pay", "hang", "refund")]
    if names and request.messages[-1].role != "tool":
        return [call(name) for name in names]
    if "fail" in words:
        raise ProviderError("down")
    return "ok"


def clerk(name="clerk", **options):
    return loop(Agent(name, Responder(obey), tools=[pay, hang, refund], **options))


def note(ctx):
    ctx.state.messages += 1
    ctx.state.log.append(ctx.history[-1].content)
    ctx.memory.append(f"heard {ctx.history[-1].content}")


def desk(state=Notes):
    return Workflow("desk", seq(note, clerk()), state=state)


def told(history):
    return [message.content for message in history if message.role == "tool"]


@pytest.fixture(params=[MemoryCheckpoints, PlainStore])
def store(request):
    return request.param()


@pytest.fixture
async def app(store):
    async with App(desk(), checkpoints=store) as app:
        yield app


async def test_a_run_starts_from_its_threads_history_memory_and_state(app, store):
    first = await app.run("I am Ada", thread="ada")
    await app.run("I am Bob", thread="bob")
    second = await app.start("Who am I?", thread="ada")
    third = await run(lambda ctx: [*ctx.memory], "Well?", thread="ada", checkpoints=store)

    assert [text for _, text in said(second.history)] == ["I am Ada", "ok", "Who am I?", "ok"]
    assert second.state == Notes(2, ["I am Ada", "Who am I?"])
    assert third.output == ["heard I am Ada", "heard Who am I?"]
    thread = await saved_thread(store, "ada")
    assert (thread.history, thread.pending) == (third.history, [])
    assert thread.run_ids == [first.run_id, second.run_id, third.run_id]
    for result in (first, second):
        saved = await saved_run(store, result.run_id)
        assert (saved.history, saved.thread, saved.usage.chat_calls) == (result.history, "ada", 1)


def test_a_script_keeps_a_thread_across_event_loops(store):
    run_sync(desk(), "one", thread="t", checkpoints=store)
    assert run_sync(desk(), "two", thread="t", checkpoints=store).state.log == ["one", "two"]


async def test_any_text_is_an_id_and_no_thread_sees_another(app, store):
    ids = ["a", "A", "a ", " ", "../a", "a'; DROP TABLE thena_runs; --", "%", "\0", "\ud800"]
    ids += ["é", "e\u0301", "x" * 256, "x" * 255 + "y"]
    for _ in range(2):
        await asyncio.gather(*(app.run(str(n), thread=id) for n, id in enumerate(ids)))
    for n, id in enumerate(ids):
        assert (await app.run("end", thread=id)).state.log == [str(n), str(n), "end"]


@pytest.mark.parametrize("thread", ["", "x" * 257, 7, b"a"])
async def test_a_bad_id_is_refused(app, store, thread):
    for attempt in (
        app.run("hi", thread=thread),
        saved_thread(store, thread),
        delete_thread(store, thread),
    ):
        with pytest.raises(DefinitionError, match="1 to 256 characters"):
            await attempt
    assert await store.runs() == []


async def test_a_thread_needs_a_store_and_takes_no_seed_and_no_batch(app, store):
    for seed in ({"history": [Message("user", "a")]}, {"memory": ["a"]}, {"state": Notes()}):
        with pytest.raises(DefinitionError, match=f"{next(iter(seed))}= can't go with thread="):
            await app.run("hi", thread="t", **seed)
    with pytest.raises(DefinitionError, match="needs a store"):
        await run(note, "hi", thread="t")
    with pytest.raises(DefinitionError, match="batch takes no thread="):
        await app.map(["hi"], thread="t")
    with pytest.raises(DefinitionError, match="batch takes no thread="):
        await anext(app.as_completed({"a": "hi"}, thread="t"))
    assert await store.runs() == []


async def test_a_live_run_keeps_its_thread_busy(app, store):
    data = Desk()
    async with app.start("hang", thread="t", data=data) as live:
        await data.hanging.wait()
        before = await saved_thread(store, "t")
        for attempt in (app.run("hi", thread="t", run_id="late"), delete_thread(store, "t")):
            with pytest.raises(ThreadBusyError, match="under way") as busy:
                await attempt
            assert pickle.loads(pickle.dumps(busy.value)).run_id == live.run_id
        assert await saved_thread(store, "t") == before
        assert before.run_ids == [live.run_id]
    assert (await app.run("hi", thread="t", run_id="late")).state.log == ["hang", "hi"]


async def test_a_paused_run_keeps_its_thread_until_it_is_resumed(app, store):
    await app.run("hi", thread="t")
    paused = await app.run("refund", thread="t")
    with pytest.raises(ThreadBusyError, match="paused") as busy:
        await app.run("hello?", thread="t")
    thread = await saved_thread(store, "t")
    assert (thread.pending, thread.history) == (paused.pending, paused.history)

    await app.resume(busy.value.run_id, {paused.pending[0].id: True})
    result = await app.run("thanks", thread="t")
    assert (told(result.history), len(result.history)) == (["refunded 1"], 8)
    assert result.state == Notes(3, ["hi", "refund", "thanks"])


async def test_deleting_a_paused_run_frees_its_thread_and_keeps_its_work(app, store):
    paused = await app.run("pay refund", thread="t", data=Desk())
    await store.delete(paused.run_id)
    assert told((await app.run("hi", thread="t")).history) == ["paid", NOT_RUN]


async def test_a_failed_run_can_be_resumed_until_its_thread_goes_on(app, store):
    data = Desk()
    for attempt in (
        app.run("pay fail", thread="t", run_id="r", data=data),
        app.resume("r", data=data),
    ):
        with pytest.raises(ProviderError):
            await attempt
    result = await app.run("hi", thread="t")
    with pytest.raises(CheckpointError, match="has gone on"):
        await app.resume("r")

    assert (told(result.history), data.ran) == (["paid"], ["r pay"])
    assert (await saved_thread(store, "t")).history == result.history
    assert [one.run_id for one in await store.runs(status="failed")] == ["r"]


@pytest.mark.parametrize("how", ["cancel", "stop"])
@pytest.mark.parametrize("name", ["clerk", "vendor/clerk"])
async def test_the_next_message_goes_on_from_an_interrupted_turn_in_a_branch(store, how, name):
    quick = Agent("quick", Scripted("noted"), output_to="memory")
    side = seq(each(lambda ctx: ["private"], clerk()), Agent("side", Scripted("aside")), quick)
    step = seq(parallel(seq(side, parallel(clerk(name))), lambda ctx: ctx.memory.append("b")), note)
    data = Desk()
    async with App(step, checkpoints=store) as app:
        live = app.start("pay hang", thread="t", data=data)
        await data.hanging.wait()
        while "paid" not in told((await saved_thread(store, "t")).history):
            await asyncio.sleep(0)
        getattr(live, how)()
        await asyncio.gather(live, return_exceptions=True)
    result = await run(lambda ctx: [*ctx.memory], "hi", thread="t", checkpoints=store)

    assert result.history[:-1] == live.so_far.history
    assert [m.content for m in result.history[1:-1]] == ["aside", "", "paid", OUTCOME_UNKNOWN]
    assert result.output == ["quick: noted", "b"]


async def test_a_run_over_its_budget_or_one_that_fell_short_leaves_its_thread_usable(app, store):
    spent = await app.run("pay", thread="t", data=Desk(), budget=Budget(max_chat_calls=1))
    blank = await run(Agent("mute", Scripted("")), "well?", thread="t", checkpoints=store)
    result = await app.run("hi", thread="t", budget=Budget(max_chat_calls=1))

    assert (spent.status, blank.status, result.status) == ("over_budget", "unanswered", "done")
    assert [m.content for m in result.history] == ["pay", "", "paid", "well?", "hi", "ok"]


async def test_a_prompt_that_no_model_can_take_does_not_fail_the_next_message(app, store):
    scan = ["see", Image.from_url("https://example.com/scan.png")]
    errors = [ContextOverflowError("long"), ProviderError("no images"), ProviderError("down")]
    for prompt, error in zip(["a novel", scan, "hello?"], errors, strict=True):
        with pytest.raises(ProviderError):
            await run(Agent("a", Scripted(error)), prompt, thread="t", checkpoints=store)
    history = (await app.run(scan, thread="t")).history

    assert [message.content for message in history] == ["hello?", "see", "ok"]
    assert (await saved_thread(store, "t")).history == history


@pytest.mark.parametrize(("how", "kept"), [("stop", 1), ("cancel", 0)])
async def test_an_interrupted_steps_change_to_the_state_stays_only_in_a_result(store, how, kept):
    async def slow(ctx):
        ctx.state.messages += 1
        await hang.fn(ctx)

    data = Desk()
    async with App(Workflow("w", slow, state=Notes), checkpoints=store) as app:
        live = app.start("go", thread="t", data=data)
        await data.hanging.wait()
        getattr(live, how)()
        await asyncio.gather(live, return_exceptions=True)
    assert (await run(desk(), "hi", thread="t", checkpoints=store)).state.messages == kept + 1


async def test_what_a_hook_has_yet_to_let_through_stays_out_of_the_thread(store):
    def broken(*_):
        raise RuntimeError

    for step in (clerk(after_tool=broken), clerk(after_response=broken)):
        with pytest.raises(RuntimeError):
            await run(step, "pay", thread="t", checkpoints=store, data=Desk())
    history = (await saved_thread(store, "t")).history
    assert [m.content for m in history] == ["pay", "", OUTCOME_UNKNOWN, "pay", "", "paid"]


async def test_an_interrupted_turn_keeps_the_arguments_that_really_ran(app, store):
    paused = await app.run("refund refund", thread="t")
    again = await app.resume(paused.run_id, {paused.pending[0].id: Approve({"amount": 5})})
    assert (await saved_thread(store, "t")).history == again.history
    assert again.history[1].tool_calls[0].arguments == {"amount": 5}


@pytest.mark.parametrize("retries", [False, True])
async def test_after_a_crash_at_any_write_the_thread_is_usable_and_no_tool_runs_twice(retries):
    for writes in range(100):
        store, data = PlainStore(), Desk()
        async with App(desk(), checkpoints=store) as app:
            await app.run("hi", thread="t")
            store.writes_left = writes
            with suppress(CheckpointError):
                await app.run("pay", thread="t", run_id="r", data=data)
            if not store.restart():
                break
            try:
                if retries:
                    await app.run("pay", thread="t", run_id="r", data=data)
            except RunExistsError:
                if (await saved_run(store, "r")).status == "running":
                    await app.resume("r", data=data)
            before = await saved_thread(store, "t")
            result = await app.run("bye", thread="t")

        assert_paired(result.history)
        assert result.history[:-2] == before.history
        asked = [message.content for message in result.history if message.role == "user"]
        assert asked == ["hi", "pay", "bye"] or (asked == ["hi", "bye"] and not retries)
        assert len((await saved_thread(store, "t")).run_ids) == len(asked)
        assert result.state.messages == len(result.state.log) == len(set(result.state.log))
        assert len(data.ran) <= 1
        assert told(result.history) in (
            [["paid"], [OUTCOME_UNKNOWN]] if data.ran else [[], [NOT_RUN]]
        )
        for listed in await store.runs(status="running"):  # It died just short of its release.
            assert (await saved_run(store, listed.run_id)).status == "done"
    assert 10 < writes < 99


async def test_a_run_id_in_use_is_refused_and_the_thread_stays_as_it_is(app, store):
    await app.run("elsewhere", run_id="taken")
    await app.run("hi", thread="t", run_id="own")
    before = await saved_thread(store, "t")
    for run_id in ("taken", "own"):
        with pytest.raises(RunExistsError):
            await app.run("again", thread="t", run_id=run_id)
    assert await saved_thread(store, "t") == before


async def test_a_thread_outlives_the_cleanup_of_its_runs(app, store):
    await app.run("one", thread="t")
    with pytest.raises(ProviderError):
        await app.run("pay fail", thread="t", data=Desk())
    before = await saved_thread(store, "t")
    for status in ("done", "failed"):
        [listed] = await store.runs(status=status)
        await store.delete(listed.run_id)

    assert await saved_thread(store, "t") == before
    assert (await app.run("two", thread="t")).state.log == ["one", "pay fail", "two"]


async def test_a_threads_record_is_no_run():
    built_in, plain = MemoryCheckpoints(), PlainStore()
    for store in (built_in, plain):
        await run(desk(), "hi", thread="t", run_id="r", checkpoints=store)
    assert [one.run_id for one in await built_in.runs()] == ["r"]
    [record] = await plain.runs(status="thread")
    async with App(desk(), checkpoints=plain) as app:
        with pytest.raises(RunClaimedError, match="record of a thread"):
            await app.resume(record.run_id)


async def test_a_deleted_thread_takes_its_own_runs_and_starts_anew(app, store):
    await app.run("secret", thread="t", run_id="reused")
    await store.delete("reused")
    await app.run("mine", thread="other", run_id="reused")
    await app.run("secret", thread="t")
    await app.run("refund", thread="t")
    for _ in range(2):
        await delete_thread(store, "t")

    assert [one.run_id for one in await store.runs() if one.status != "thread"] == ["reused"]
    thread = await saved_thread(store, "t")
    assert (thread.history, thread.run_ids, thread.pending) == ([], [], [])
    assert (await app.run("hi", thread="t")).state == Notes(1, ["hi"])


async def test_a_thread_survives_another_graph_and_another_state_class(app, store):
    await app.run("one", thread="t")
    await run(Agent("other", Scripted("ok")), "stateless", thread="t", checkpoints=store)
    grown = make_dataclass("Renamed", [("vip", bool, False)], bases=(Notes,))
    result = await run(desk(grown), "two", thread="t", checkpoints=store)
    assert result.state == grown(2, ["one", "two"], False)
    assert (await app.run("three", thread="t")).state == Notes(3, ["one", "two", "three"])

    before, unfit = await saved_thread(store, "t"), make_dataclass("Unfit", [("log", int, 0)])
    with pytest.raises(CheckpointError, match="state of thread 't' does not fit Unfit"):
        await run(desk(unfit), "four", thread="t", checkpoints=store)
    assert await saved_thread(store, "t") == before


async def test_an_agents_memory_entry_is_replaced_and_a_cut_history_stays_cut(store):
    def cut(ctx):
        del ctx.history[:-2]

    step = seq(cut, Agent("scribe", Scripted(*"abc"), output_to="memory"), lambda c: [*c.memory])
    for prompt in "123":
        result = await run(step, prompt, thread="t", checkpoints=store)
    assert result.output == ["scribe: c"]
    assert said((await saved_thread(store, "t")).history) == [("user", "2"), ("user", "3")]


async def test_a_later_message_is_replayed_from_its_report_without_its_thread(app, tmp_path):
    await app.run("one", thread="t")
    result = await app.run("two", thread="t", report=tmp_path)
    earlier = {"history": result.history[:2], "memory": ["heard one"], "state": Notes(1, ["one"])}

    model = Replay(result.report_path)
    replayed = await run(desk(), "two", provider=model, checkpoints=MemoryCheckpoints(), **earlier)
    assert said(replayed.history) == said(result.history)


async def test_the_agent_that_took_a_thread_over_gets_its_next_message(store):
    triage = Agent("triage", Scripted(call("transfer_to_billing")))
    step = handoffs(triage, Agent("billing", Scripted("Which invoice?", "Found it.")))
    for prompt in ("My bill is wrong.", "Number 7."):
        result = await run(step, prompt, thread="t", checkpoints=store)
    assert result.text == "Found it."


async def test_an_owner_that_wakes_after_its_thread_has_gone_on_changes_nothing():
    async def late(ctx):
        if ctx.run_id == "late":
            store.restart()
            await app.run("next", thread="t", run_id="next")

    store, data = PlainStore(), Desk()
    async with App(seq(late, clerk()), checkpoints=store) as app:
        with pytest.raises(RunClaimedError):
            await app.run("pay", thread="t", run_id="late", data=data)
    thread = await saved_thread(store, "t")

    assert [message.content for message in thread.history] == ["pay", "next", "ok"]
    assert (thread.run_ids, data.ran) == (["late", "next"], [])


async def test_call_ids_are_unique_across_a_thread_and_its_resumes(app):
    await app.run("pay", thread="t", data=Desk())
    paused = await app.run("refund", thread="t")
    await app.resume(paused.run_id, {paused.pending[0].id: True})
    history = (await app.run("pay", thread="t", data=Desk())).history
    assert len({one.id for message in history for one in message.tool_calls}) == 3


async def costs_of(messages, prompt):
    """The bytes and the store calls of each message of one thread, whose state grows."""

    def grow(ctx):
        ctx.state.log.append("entry " * 20)
        ctx.memory.append("entry")

    store, costs = PlainStore(), []
    async with App(Workflow("w", seq(grow, clerk()), state=Notes), checkpoints=store) as app:
        for _ in range(messages):
            store.written = store.calls = 0
            result = await app.run(prompt, thread="t", data=Desk())
            if result.pending:
                await app.resume(result.run_id, {result.pending[0].id: True})
            costs.append((store.written, store.calls))
    return costs


@pytest.mark.parametrize("prompt", ["pay", "refund"])
async def test_a_later_message_costs_the_store_no_more_than_an_early_one(prompt):
    assert len(set((await costs_of(40, prompt))[2:])) == 1


@pytest.mark.real
@pytest.mark.timeout(600)
async def test_message_1000_writes_no_more_bytes_than_message_10():
    costs = await costs_of(1000, "pay")
    assert costs[999] == costs[9]


def asking_desk():
    """The graph of `thread_v2.jsonl`, which must never be written again by later code."""
    return Workflow("desk", seq(note, clerk(), ask("Anything else?")), state=Notes)


async def test_a_stored_thread_of_version_2_opens_and_goes_on():
    store = PlainStore.loaded(VERSION_2)
    thread = await saved_thread(store, "ada")
    async with App(asking_desk(), checkpoints=store) as app:
        await app.resume("second", {thread.pending[0].id: Answer("No")})
    result = await run(desk(), "bye", thread="ada", checkpoints=store)

    assert (thread.run_ids, told(thread.history)) == (["first", "second"], ["paid"])
    assert [m.content for m in result.history] == ["pay", "", "paid", "ok", "hi", "ok", "bye", "ok"]
    assert result.state == Notes(3, ["pay", "hi", "bye"])


async def test_a_damaged_or_newer_thread_is_refused_and_never_taken_for_a_new_one():
    for entry, words in [(b"{}", "damaged"), (b'{"version":3}', "format version 3")]:
        store = PlainStore.loaded(VERSION_2)
        next(iter(store.rows.values())).entries.append(entry)
        for attempt in (
            saved_thread(store, "ada"),
            run(desk(), "hi", thread="ada", checkpoints=store),
        ):
            with pytest.raises(CheckpointError, match=words):
                await attempt


@pytest.mark.parametrize("ticks", range(8))
async def test_a_resume_that_is_stopped_at_any_moment_keeps_the_earlier_work(store, ticks):
    graph = parallel(Agent("notes", Scripted("Noted."), output_to="memory"), clerk())
    async with App(graph, checkpoints=store) as app:
        paused = await app.run("pay refund", thread="t", data=Desk())
        running = app.start_resume(paused.run_id)
        running.send("Never mind.")
        for _ in range(ticks):
            await asyncio.sleep(0)
        running.stop()
        assert told((await running).history) == ["paid", NOT_RUN]
    history = (await saved_thread(store, "t")).history
    assert told(history) == ["paid", NOT_RUN] and history[-1].content == "Never mind."
    [entry] = (await run(lambda ctx: ctx.memory, "?", thread="t", checkpoints=store)).output
    assert "Noted." in entry


async def test_on_error_does_not_answer_in_place_of_calls_from_before_a_resume(store):
    def tools(ctx):
        return [pay, refund] if ctx.data.ran is not None else []

    graph = loop(Agent("a", Responder(obey), tools=tools, on_error=lambda error, ctx: "Sorry."))
    async with App(graph, checkpoints=store) as app:
        paused = await app.run("pay refund", thread="t", data=Desk())
        with pytest.raises(AttributeError):
            await app.resume(paused.run_id, {paused.pending[0].id: True}, data=None)
        result = await app.resume(paused.run_id, data=Desk())
    assert told(result.history) == ["paid", "refunded 1"]


@pytest.mark.parametrize("name", ["history", "memory"])
@pytest.mark.parametrize("stray", [{"note": 1}, 5, None])
async def test_a_stray_value_fails_its_own_run_and_no_later_one(app, store, name, stray):
    with pytest.raises(CheckpointError, match=f"ctx.{name} holds only"):
        await run(lambda ctx: getattr(ctx, name).append(stray), "a", thread="t", checkpoints=store)
    assert [one.content for one in (await app.run("b", thread="t")).history] == ["a", "b", "ok"]


SCAN = Image.from_url("https://example.com/scan.png")


def picky(request):
    if any(message.images for message in request.messages):
        raise ProviderError("no images")
    if any(len(message.content) > 999 for message in request.messages):
        raise ContextOverflowError("long")
    return [call("look")] if request.messages[-1].content == "look" else "ok"


@pytest.mark.parametrize(
    ("prompt", "sent", "left"),
    [
        ("hi", ["see", SCAN], ["hi"]),
        (["see", SCAN], "hi", ["hi"]),
        ("hi", "novel" * 200, []),
        ("look", None, ["look", "", f"A page.\n\n{MEDIA_REMOVED}"]),
    ],
)
async def test_nothing_that_a_model_refused_fails_the_next_message(store, prompt, sent, left):
    look = tool(lambda: ["A page.", SCAN], name="look", description="Look.")
    async with App(loop(Agent("a", Responder(picky), tools=[look])), checkpoints=store) as app:
        await app.run("first", thread="t")
        running = app.start(prompt, thread="t")
        if sent:
            running.send(sent)
        with pytest.raises(ProviderError):
            await running
        history = (await app.run("next", thread="t")).history
    assert [one.content for one in history] == ["first", "ok", *left, "next", "ok"]


@pytest.mark.parametrize("how", ["stop", "cancel"])
@pytest.mark.parametrize(
    ("decision", "hook", "left"),
    [
        (Answer("Order 7."), None, "Order 7."),
        ("Too much.", None, "The call was denied, and was not run. Too much."),
        (True, None, NOT_RUN),
        (Answer("A secret."), lambda call, result, ctx: "Masked.", NOT_RUN),
    ],
)
async def test_a_resume_that_is_interrupted_at_once_keeps_its_decision(
    store, how, decision, hook, left
):
    async with App(clerk(after_tool=hook), checkpoints=store) as app:
        paused = await app.run("refund", thread="t")
        running = app.start_resume(paused.run_id, {paused.pending[0].id: decision})
        getattr(running, how)()
        with suppress(asyncio.CancelledError):
            assert told((await running).history) == [left]
        assert told((await app.run("next", thread="t")).history) == [left]


def pictures(history):
    return sum(len(message.images) for message in history)


def blind(request):
    if pictures(request.messages):
        raise ProviderError("Bad request.", status=400)
    return "ok"


@pytest.mark.parametrize("how", ["stop", "cancel", "crash"])
@pytest.mark.parametrize("beside", [False, True], ids=["alone", "beside a model that sees"])
async def test_a_picture_from_an_interrupted_run_fails_no_message(how, beside):
    store, reached = PlainStore(), asyncio.Event()
    sees = [Agent("b", Responder(lambda request: "seen"))] if beside else []
    waiting = seq(*sees, lambda ctx: reached.set() or forever())
    async with App(waiting, checkpoints=store) as app:
        running = app.start(["see", SCAN], thread="t")
        await reached.wait()
        store.writes_left = 0 if how == "crash" else store.writes_left
        (running.stop if how == "stop" else running.cancel)()
        await asyncio.gather(running, return_exceptions=True)
    store.restart()
    async with App(Agent("a", Responder(blind)), checkpoints=store) as app:
        for prompt in ("next", "again"):
            result = await app.run(prompt, thread="t")
            assert (result.output, result.history[0].images) == ("ok", (SCAN,))


@pytest.mark.parametrize("prompt", ["look", ["see", SCAN]])
async def test_a_picture_that_an_early_branch_refused_fails_no_later_message(store, prompt):
    def first(request):
        return [call("look")] if request.messages[-1].content == "look" else blind(request)

    answered = asyncio.Event()
    look = tool(lambda: SCAN, name="look", description="Look.")
    graph = parallel(
        seq(lambda ctx: answered.wait(), loop(Agent("a", Responder(first), tools=[look]))),
        seq(Agent("b", Responder(lambda request: "seen")), lambda ctx: answered.set()),
    )
    async with App(graph, checkpoints=store) as app:
        with pytest.raises(ProviderError):
            await app.run(prompt, thread="t")
        assert (await app.run("next", thread="t")).status == "done"


@pytest.mark.parametrize(
    ("error", "left"),
    [
        (ProviderError("Down.", status=503), 2),
        (ProviderError("No key for images.", status=401), 2),
        (ProviderError("Unknown parameter.", status=400), 2),
        (ProviderError("The model gpt-image-1 takes no tools.", status=400), 2),
        (ContextOverflowError("Too long, with its images."), 2),
        (ProviderError("Can't download the image.", status=400), 0),
        (ProviderError("Image input is not supported.", status=500), 0),
    ],
)
async def test_a_picture_that_a_model_has_taken_goes_only_if_the_server_blames_it(
    store, error, left
):
    model = Scripted("ok", "ok", *[error] * 9)
    async with App(
        seq(Agent("a", model), lambda ctx: ctx.data and ctx.stop()), checkpoints=store
    ) as app:
        await app.run(["done", SCAN], thread="t")
        await app.run(["stopped", SCAN], thread="t", data=True)
        for _ in range(3):
            with pytest.raises(ProviderError):
                await app.run("next", thread="t")
    assert pictures((await saved_thread(store, "t")).history) == left


@pytest.mark.parametrize("prompt", ["look", ["see", SCAN]], ids=["a tool's", "the user's"])
@pytest.mark.parametrize(
    "error",
    [
        ProviderError("Unknown parameter.", status=400),
        ProviderError("Oops.", status=500, transient=True),
        ProviderError("Down.", status=503, transient=True),
        ProviderError("No key.", status=401),
        RuntimeError("A bug."),
    ],
    ids=str,
)
async def test_an_unrelated_failure_costs_the_thread_no_picture(store, prompt, error):
    def model(request):
        if request.messages[-1].content == "look":
            return [call("look")]
        if is_broken:
            raise error
        return f"I see {pictures(request.messages)}"

    look, is_broken = tool(lambda: SCAN, name="look", description="Look."), True
    async with App(loop(Agent("a", Responder(model), tools=[look])), checkpoints=store) as app:
        for message in (prompt, "Hello?", "Anyone?"):
            with pytest.raises(type(error)):
                await app.run(message, thread="t")
        is_broken = False
        assert (await app.run("Now?", thread="t")).output == "I see 1"


@pytest.mark.parametrize("status", [400, 413])
async def test_a_picture_that_is_refused_without_a_word_is_kept_but_not_sent(store, status):
    def model(request):
        if any(torn in message.images for message in request.messages):
            raise ProviderError("Bad request.", status=status)
        return " | ".join(m.content for m in request.messages if m.images or "[" in m.content)

    torn = Image.from_url("https://example.com/torn.png")
    async with App(Agent("a", Responder(model)), checkpoints=store) as app:
        await app.run(["whole", SCAN], thread="t")
        with pytest.raises(ProviderError):
            await app.run(["torn", torn], thread="t")
        result = await app.run(["new", SCAN], thread="t")
    assert result.output == f"whole | torn\n\n{MEDIA_REMOVED} | new"
    assert pictures((await saved_thread(store, "t")).history) == 3


async def ask_about_a_picture(model, *, was_answered=False, **options):
    store, first = (
        MemoryCheckpoints(),
        Agent("a", Scripted("ok")) if was_answered else lambda _: None,
    )
    await run(first, ["see", SCAN], thread="t", checkpoints=store)
    return await run(Agent("a", model), "Well?", thread="t", checkpoints=store, **options)


async def test_a_run_that_left_a_picture_out_says_so_and_is_replayed(tmp_path, caplog):
    result = await ask_about_a_picture(Responder(blind), report=tmp_path)
    assert "only without the files of an earlier message" in caplog.text
    replayed = await ask_about_a_picture(Scripted(), provider=Replay(result.report_path))
    assert [(one.output, one.usage.chat_calls) for one in (result, replayed)] == [("ok", 2)] * 2


async def test_the_try_without_a_picture_keeps_to_the_budget():
    result = await ask_about_a_picture(Responder(blind), budget=Budget(max_chat_calls=1))
    assert (result.status, result.usage.chat_calls) == ("over_budget", 1)


@pytest.mark.parametrize(
    ("error", "was_answered"),
    [
        (ProviderError("Bad request.", status=400), True),
        (ProviderError("Oops.", status=500), False),
        (ProviderError("The reply is no JSON."), False),
        (ProviderError("Timed out.", transient=True), False),
        (RuntimeError("A bug."), False),
    ],
    ids=str,
)
async def test_no_passing_failure_gives_an_answer_without_the_picture(
    tmp_path, error, was_answered
):
    ask = partial(ask_about_a_picture, was_answered=was_answered, run_id="r")
    with pytest.raises(type(error), match=str(error)):
        await ask(Scripted(error, "I see nothing."), report=tmp_path)
    with pytest.raises(ProviderError, match=str(error)):
        await ask(Scripted(), provider=Replay(tmp_path / "r"))


async def test_a_step_can_take_a_picture_out_of_a_thread(store):
    def forget_pictures(ctx):
        ctx.history[:] = [message for message in ctx.history if not message.images]

    await run(lambda ctx: None, ["see", SCAN], thread="t", checkpoints=store)
    await run(forget_pictures, "next", thread="t", checkpoints=store)
    assert [one.content for one in (await saved_thread(store, "t")).history] == ["next"]


async def test_a_request_whose_answer_has_begun_to_stream_is_not_sent_again(store):
    def model(request):
        request.on_text("Well")
        raise ProviderError("Broken off.")

    async with App(Agent("a", Responder(model)), checkpoints=store) as app:
        for prompt in (["see", SCAN], "next"):
            pieces = []
            with pytest.raises(ProviderError):
                async for piece in app.start(prompt, thread="t").text():
                    pieces.append(piece)
            assert pieces == ["Well"]


@pytest.mark.parametrize(("calls", "most_copies"), [(1, 1.1), (3, 2.1)])
async def test_a_tools_picture_is_stored_once_or_twice(store, calls, most_copies):
    scans = [Image.from_bytes(b"GIF8" + bytes([n]) * 300_000) for n in range(calls)]

    @tool(sequential=True)
    async def look(page: int):
        """Look."""
        return scans[page]

    def recall(ctx):
        return [result.images for result in ctx.turn.results] == [(one,) for one in scans]

    looking = Agent("a", Scripted([call("look", page=n) for n in range(calls)]), tools=[look])
    async with App(seq(looking, ask("Well?"), recall), checkpoints=store) as app:
        paused = await app.run("go", run_id="r", thread="t")
        assert sum(map(len, await store.read("r"))) < most_copies * calls * 400_000
        result = await app.resume("r", {paused.pending[0].id: Answer("Yes.")})
    assert result.output is True
    assert [one for message in result.history for one in message.images] == scans


class SlowToDelete(PlainStore):
    """The first deletion of a thread's record waits until it is let go."""

    def __init__(self):
        super().__init__()
        self.deleting, self.let_go = asyncio.Event(), asyncio.Event()

    async def delete(self, run_id):
        if run_id.startswith("thena-thread-") and not self.deleting.is_set():
            self.deleting.set()
            await self.let_go.wait()
        await super().delete(run_id)


async def test_no_run_joins_a_thread_as_it_is_deleted():
    async with App(clerk(), checkpoints=(store := SlowToDelete())) as app:
        await app.run("a secret", thread="t")
        deleting = asyncio.create_task(delete_thread(store, "t"))
        await store.deleting.wait()
        with pytest.raises(ThreadBusyError, match="being deleted"):
            await app.run("late", thread="t")
        store.let_go.set()
        await deleting
        assert not store.rows
        assert len((await app.run("new", thread="t")).history) == 2


async def test_a_thread_can_be_deleted_twice_at_once(app, store):
    await app.run("hi", thread="t")
    await asyncio.gather(delete_thread(store, "t"), delete_thread(store, "t"))
    assert await store.runs() == []


@pytest.mark.parametrize("ticks", range(0, 60, 3))
async def test_a_message_beside_a_deletion_is_in_the_thread_or_nowhere(ticks):
    async def send():
        for _ in range(ticks):
            await asyncio.sleep(0)
        await app.run("late", thread="t")

    async with App(clerk(), checkpoints=(store := PlainStore())) as app:
        await app.run("a secret", thread="t")
        ends = await asyncio.gather(send(), delete_thread(store, "t"), return_exceptions=True)
    assert all(isinstance(end, ThreadBusyError | None) for end in ends) and None in ends
    run_ids = (await saved_thread(store, "t")).run_ids
    assert [id for id in store.rows if not id.startswith("thena-thread-")] == run_ids


async def test_a_deletion_that_dies_at_any_write_leaves_the_thread_usable_and_deletable():
    for writes in range(100):
        async with App(clerk(), checkpoints=(store := PlainStore())) as app:
            await app.run("a secret", thread="t")
            store.writes_left = writes
            with suppress(CheckpointError):
                await delete_thread(store, "t")
            if not store.restart():
                break
            await app.run("a secret too", thread="t")
        await delete_thread(store, "t")
        assert not any(b"secret" in entry for row in store.rows.values() for entry in row.entries)
    assert 5 < writes < 99 and not store.rows


@pytest.mark.parametrize("later", [0, 1])
async def test_a_late_owner_leaves_nothing_of_a_thread_that_was_deleted_under_it(later):
    async def late(ctx):
        if ctx.run_id == "late":
            store.restart()
            await delete_thread(store, "t")
            for _ in range(later):
                await app.run("new", thread="t")

    async with App(seq(late, clerk()), checkpoints=(store := PlainStore())) as app:
        with pytest.raises(CheckpointError):
            await app.run("a secret", thread="t", run_id="late")
    assert [m.content for m in (await saved_thread(store, "t")).history] == ["new", "ok"] * later
    assert len(store.rows) == 2 * later
