import asyncio
import os
from datetime import UTC, datetime

import msgspec
import pytest

from tests.durable.stores import ListStore
from tests.recording.runs import (
    after,
    echo,
    echoing,
    everything_in,
    finished,
    listening,
    of_kind,
    review,
    saved,
    sent,
    without_times,
)
from thena import (
    Agent,
    App,
    DefinitionError,
    Image,
    Plugin,
    Reply,
    Report,
    context_window,
    loop,
    parallel,
    run,
    seq,
    tool,
)
from thena.checkpoints import SqliteCheckpoints
from thena.recording.reading import read_report, unpack_chat
from thena.testing import Scripted, call


async def test_a_report_holds_the_run_and_its_tree(tmp_path):
    result = await run(review(), "Review it", report=tmp_path, run_id="one")

    report = saved(result)
    assert result.report_path == tmp_path / "one" / "report.json"
    assert sorted(os.listdir(tmp_path / "one")) == ["report.html", "report.json"]
    assert (tmp_path / "index.html").exists()
    heading = [report[key] for key in ("version", "run_id", "name", "status")]
    assert heading == [1, "one", "review", "done"]
    assert datetime.fromisoformat(report["started_at"]).tzinfo == UTC
    assert (report["usage"]["chat_calls"], report["usage"]["input_tokens"]) == (6, 7200)
    branches, judge = report["root"]["children"]
    reading, critic = branches["children"]
    assert (judge["name"], critic["name"]) == ("judge", "critic")
    assert reading["data"] == {"iterations": 3, "stopped_by": "until"}
    assert reading["start_ms"] < critic["start_ms"] < judge["start_ms"]
    chat, echoed = reading["children"][0]["children"]
    assert chat["data"]["tool_call_source"] == echoed["data"]["source"] == "rescued"
    assert (echoed["data"]["arguments"], echoed["data"]["result"]) == ({"text": "look"}, "look")


def turns_with_a_changing_prompt(count):
    return echoing(*map(str, range(count)), before_prompt=lambda _, ctx: f"Turn {ctx.iteration}.")


def talker(name, *replies):
    return Agent(name, Scripted(*replies), "Talk.")


def for_turns(count, step):
    return loop(step, until=lambda ctx: False, max_iterations=count)


GRAPHS = {
    "tool turns": lambda count: echoing(*map(str, range(count))),
    "a changing prompt": turns_with_a_changing_prompt,
    "the same answer and cue": lambda count: for_turns(count, talker("a", *["Again."] * count)),
    "loops in branches": lambda count: parallel(echoing(*"a" * count), echoing(*"b" * count)),
    "branches in a loop": lambda count: for_turns(
        count, parallel(*[talker(name, *[f"{name}{n}" for n in range(count)]) for name in "ab"])
    ),
    "tools as text": lambda count: loop(
        Agent(
            "a",
            Scripted(*[call("echo", text="x")] * count, "Done.", tool_mode="prompt"),
            tools=[echo],
        ),
        max_iterations=None,
    ),
}


@pytest.mark.parametrize("graph", GRAPHS.values(), ids=GRAPHS)
async def test_a_report_grows_in_step_with_the_turns(graph, tmp_path):
    report = Report(tmp_path, html=False)
    short, long = [await run(graph(count), "Go", report=report) for count in (20, 200)]

    assert long.report_path.stat().st_size < 11 * short.report_path.stat().st_size


@pytest.mark.parametrize("window", [[], [context_window(max_messages=4)]], ids=["whole", "cut"])
@pytest.mark.parametrize("graph", GRAPHS.values(), ids=GRAPHS)
async def test_ranges_and_events_both_spell_out_each_request(graph, window, tmp_path):
    events, listener = listening()
    result = await run(graph(5), "Go", report=tmp_path, plugins=[listener, *window])

    report = saved(result)
    chats = {chat["path"]: chat["data"] for chat in of_kind(report["root"], "chat")}
    assert len(chats) >= 5
    for event in finished(events, "chat"):
        assert unpack_chat(report, chats[event.path]) == {"provider": "Scripted", **event.data}


async def test_a_report_shows_what_the_provider_got_even_after_the_history_is_edited(tmp_path):
    def forget(ctx):
        del ctx.history[2:]

    model = Scripted("One.", "Two.", "Three.", "Four.")
    agent = Agent("agent", model, "Count.")
    report = saved(await run(seq(agent, agent, agent, forget, agent), "Go", report=tmp_path))

    recorded = [sent(report, chat) for chat in of_kind(report["root"], "chat")]
    assert [[message["content"] for message in messages] for messages in recorded] == [
        [message.content for message in request.messages] for request in model.requests
    ]


async def test_each_message_tool_list_and_image_is_stored_once(tmp_path):
    image = Image.from_bytes(b"GIF89a")
    prompt = ["Look", image, Image.from_url("https://example.com/a.png"), image]
    report = saved(await run(echoing("a", "b"), prompt, report=tmp_path))

    contents = [message["content"] for message in report["messages"]]
    assert sorted(contents) == ["", "", "Done.", "Echo.", "Look", "a", "b"]
    assert [[spec["name"] for spec in tools] for tools in report["tools"]] == [["echo"]]
    assert report["images"] == [
        {"media_type": "image/gif", "data": "R0lGODlh"},
        {"url": "https://example.com/a.png"},
    ]
    assert report["messages"][contents.index("Look")]["images"] == [0, 1, 0]


async def test_a_failed_run_is_reported(tmp_path):
    with pytest.raises(RuntimeError):
        await run(talker("agent", RuntimeError("boom")), "Go", report=tmp_path, run_id="one")

    report = read_report(tmp_path / "one")
    [chat] = of_kind(report["root"], "chat")
    assert report["status"] == "failed"
    assert (chat["status"], chat["error"]) == ("error", "RuntimeError: boom")
    assert sent(report, chat)[-1]["content"] == "Go"


async def test_a_cancelled_run_is_reported(tmp_path):
    started = asyncio.Event()

    async def wait(ctx):
        started.set()
        await asyncio.Event().wait()

    task = asyncio.create_task(run(wait, "Go", report=tmp_path, run_id="one"))
    await started.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task

    report = read_report(tmp_path / "one")
    assert report["status"] == report["root"]["children"][0]["status"] == "cancelled"


async def test_a_cancellation_while_the_report_is_written_is_too_late(tmp_path):
    def cancel(event):
        if finished([event], "workflow"):
            asyncio.current_task().cancel()

    plugins = [Plugin("cancel", on_event=cancel)]
    result = await asyncio.create_task(run(echoing(), "Go", report=tmp_path, plugins=plugins))

    assert saved(result)["status"] == result.status == "done"


async def test_a_run_is_reported_while_the_loop_lends_no_threads(tmp_path):
    await asyncio.get_running_loop().shutdown_default_executor()

    assert saved(await run(echoing(), "Go", report=tmp_path))["status"] == "done"


async def test_a_report_that_cannot_be_written_is_a_warning(tmp_path, caplog):
    (tmp_path / "one" / "report.json").mkdir(parents=True)

    result = await run(echoing(), "Go", report=tmp_path, run_id="one")

    assert (result.output, result.report_path) == ("Done.", None)
    assert [(record.name, record.levelname) for record in caplog.records] == [("thena", "WARNING")]
    assert "was not written" in caplog.text
    assert os.listdir(tmp_path / "one") == ["report.json"]


async def test_the_json_survives_pages_that_cannot_be_written(tmp_path, caplog):
    (tmp_path / "index.html").mkdir()

    assert saved(await run(echoing(), "Go", report=tmp_path))["status"] == "done"
    assert "not its HTML pages" in caplog.text


async def test_a_new_run_with_the_same_id_replaces_the_report(tmp_path):
    await run(echoing("first"), "Go", report=tmp_path, run_id="one")
    await run(echoing("second"), "Go", report=Report(tmp_path, html=False), run_id="one")

    assert os.listdir(tmp_path / "one") == ["report.json"]
    assert "first" not in everything_in(tmp_path / "one")


async def test_without_content_only_structure_and_numbers_are_kept(tmp_path):
    def annotate(ctx):
        ctx.annotate(score=0.5, note="PRIVATE", status="PRIVATE", usage=["PRIVATE"])
        return 8675309

    def fail(ctx):
        raise ValueError("PRIVATE")

    calls = [call("echo", text="PRIVATE"), call("PRIVATE")]
    agent = Agent("agent", Scripted(calls, "PRIVATE"), "PRIVATE", tools=[echo])
    options = {"report": Report(tmp_path, content=False), "run_id": "one", "memory": ["PRIVATE"]}
    with pytest.raises(ValueError):
        await run(seq(loop(agent), annotate, fail), "PRIVATE", **options)

    report = read_report(tmp_path / "one")
    assert "PRIVATE" not in everything_in(tmp_path)
    looped, annotated, failed = report["root"]["children"]
    assert looped["data"] == {"iterations": 2, "stopped_by": "until"}
    assert [node["name"] for node in of_kind(looped, "tool")] == ["echo", "unknown_tool"]
    assert (annotated["data"], failed["error"]) == ({"score": 0.5}, "ValueError")
    assert (report["content"], report["usage"]["chat_calls"]) == (False, 2)


@tool(approval=True)
async def pay() -> str:
    """Pay the bill."""
    return "Paid."


@pytest.fixture
async def paying(tmp_path):
    model = Scripted(call("echo", text="bill"), call("pay"), "Done.")
    step = loop(Agent("agent", model, "Pay.", tools=[echo, pay]))
    store = SqliteCheckpoints(tmp_path / "runs.db")
    async with App(step, report=tmp_path / "report", checkpoints=store) as app:
        yield app


async def approve(app, paused):
    return await app.resume(paused.run_id, decisions={paused.pending[0].id: True})


async def test_a_resumed_run_continues_its_report(paying):
    paused = await paying.run("Go")
    before = saved(paused)
    after = saved(await approve(paying, paused))

    assert (before["status"], after["status"]) == ("paused", "done")
    assert after["started_at"] == before["started_at"]
    assert [node["status"] for node in of_kind(before["root"], "tool")] == ["ok", "paused"]
    assert [node["data"]["result"] for node in of_kind(after["root"], "tool")] == ["bill", "Paid."]
    chats = of_kind(after["root"], "chat")
    assert [len(sent(after, chat)) for chat in chats] == [2, 4, 6]
    assert len(after["messages"]) == 7
    assert before["duration_ms"] <= chats[-1]["start_ms"] <= after["duration_ms"]


async def test_a_resumed_run_whose_report_is_damaged_starts_a_new_one(paying, caplog):
    paused = await paying.run("Go")
    paused.report_path.write_text("{")

    report = saved(await approve(paying, paused))

    assert len(of_kind(report["root"], "chat")) == 1
    assert "starts a new report" in caplog.text


async def test_content_that_was_left_out_stays_out_after_a_resume(paying, tmp_path):
    paused = await paying.run("Go", report=Report(tmp_path / "report", content=False))

    report = saved(await approve(paying, paused))

    assert (report["content"], report["messages"]) == (False, [])
    assert [node["name"] for node in of_kind(report["root"], "tool")] == ["echo", "pay"]


@pytest.mark.parametrize("folder", ["", None, True])
def test_a_report_needs_a_folder(folder):
    with pytest.raises(DefinitionError, match="goes in a folder"):
        Report(folder)


async def test_a_paused_call_shows_what_is_pending_and_keeps_its_annotations(tmp_path):
    @tool(approval=True)
    def pay(amount: int) -> str:
        return "Paid."

    def round_up(asked, ctx):
        ctx.annotate(risk="high")
        return msgspec.structs.replace(asked, arguments={"amount": 5})

    agent = Agent("a", Scripted(call("pay", amount=1)), tools=[pay], before_tool=round_up)
    async with App(agent, report=tmp_path, checkpoints=ListStore()) as app:
        paused = await app.run("Go")
        [before] = of_kind(saved(paused)["root"], "tool")
        [after] = of_kind(saved(await approve(app, paused))["root"], "tool")

    assert before["data"]["arguments"] == after["data"]["arguments"] == {"amount": 5}
    assert after["data"]["risk"] == "high"


@pytest.mark.parametrize("content", [True, False])
async def test_a_step_is_recorded_the_same_early_and_late_in_a_run(content, tmp_path):
    async def recorded(count):
        report = Report(tmp_path, content=content)
        document = saved(await run(after(count, review()), "Go", report=report, run_id="one"))
        del document["root"]["children"][:count]
        assert len(of_kind(document["root"], "chat")) == 6
        return without_times(document)

    assert await recorded(1000) == await recorded(1)


@pytest.mark.parametrize("count", [1, 1000])
async def test_a_run_nested_by_a_cleanup_is_recorded_under_its_finished_step(count, tmp_path):
    def plan(ctx):
        ctx.defer(lambda: ctx.run(Agent("closer", Scripted("Closed.")), "Close up"))

    result = await run(after(count, plan), "Go", report=tmp_path)

    [step] = of_kind(saved(result)["root"], "function")[count:]
    assert [agent["data"]["output"] for agent in of_kind(step, "agent")] == ["Closed."]


@pytest.mark.parametrize("count", [1, 1000])
async def test_a_name_that_json_cannot_hold_still_reaches_the_listeners(count, tmp_path):
    events, listener = listening()
    step = after(count, Agent("a\udc80", Scripted("Hi.")))

    await run(step, "Go", report=tmp_path, plugins=[listener])

    assert [event.name for event in finished(events, "agent")] == ["a\udc80"]


async def test_a_reply_whose_reasoning_is_not_text_is_still_recorded(tmp_path):
    result = await run(Agent("a", Scripted(Reply("Hi.", reasoning=5))), "Go", report=tmp_path)

    assert [chat["status"] for chat in of_kind(saved(result)["root"], "chat")] == ["ok"]
