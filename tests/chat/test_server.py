import asyncio
import io
import sqlite3
from contextlib import closing

import pytest
from aiohttp import ClientSession

from tests.chat.serving import chatting, decide, fetch, say, saying, turns
from thena import Agent, App, ask, loop, seq, tool
from thena.chat.server import MAX_BODY_BYTES
from thena.checkpoints import SqliteCheckpoints
from thena.testing import Scripted, call


def contents(turn):
    return [message["content"] for message in turn["messages"]]


async def test_each_turn_has_its_own_messages_and_its_report_after_a_restart(tmp_path):
    clerk = Agent("clerk", Scripted("First.", "Second."))
    async with chatting(clerk, tmp_path) as url:
        await say(url, "Again")
        await say(url, "Again")

    async with chatting(clerk, tmp_path) as url:
        first, second = await turns(url)
        assert await turns(url, after=first["run_id"]) == [second]
        _, report = await fetch(f"{url}reports/{second['run_id']}/report.html")

    assert [contents(first), contents(second)] == [["Again", "First."], ["Again", "Second."]]
    assert "Second." in report


async def test_answered_questions_keep_their_places_among_the_replies(tmp_path):
    writer = Agent("writer", Scripted(*["Draft.", "Final."] * 2))
    async with chatting(seq(writer, ask("Tone?"), writer, ask("Send?")), tmp_path) as url:
        for _ in range(2):
            await say(url, "Write")
            await decide(url, "Warm")
            await decide(url, "Now")
        _, turn = await turns(url)

    assert contents(turn) == ["Write", "Draft.", "Tone?", "Final.", "Send?"]
    assert (turn["messages"][2]["answer"], turn["output"]) == ("Warm", None)


async def test_an_agent_that_does_not_stream_stays_silent_after_the_run(tmp_path):
    judge = Agent("judge", Scripted("A fraud?"), stream=False)
    async with chatting(seq(judge, Agent("clerk", Scripted("Hello."))), tmp_path) as url:
        await say(url, "Hi")
        [turn] = await turns(url)

    assert contents(turn) == ["Hi", "", "Hello."]


@pytest.mark.parametrize(
    ("step", "output"),
    [
        (Agent("clerk", Scripted('{"sum": 3}'), output=dict[str, int]), None),
        (lambda ctx: {"file": "caf\udce9"}, {"file": "caf\udce9"}),
        (lambda ctx: False, False),
    ],
)
async def test_an_output_is_shown_unless_it_is_a_reply(tmp_path, step, output):
    async with chatting(step, tmp_path) as url:
        await say(url, "Hi")
        [turn] = await turns(url)

    assert (turn["status"], turn["output"]) == ("done", output)


async def test_a_client_that_leaves_frees_its_thread_and_no_tool_runs_twice(tmp_path):
    started, payments = asyncio.Event(), []

    @tool
    async def pay() -> None:
        """Pay."""
        payments.append(started.set())
        await asyncio.Event().wait()

    clerk = Agent("clerk", Scripted(call("pay"), "It may have been paid."), tools=[pay])
    async with chatting(loop(clerk), tmp_path) as url:
        async with ClientSession() as session, session.post(f"{url}threads/one", json=saying("Go")):
            await started.wait()
        while (await turns(url))[0]["status"] == "running":
            await asyncio.sleep(0.01)
        await say(url, "Well?")
        left, later = await turns(url)

    assert (left["status"], left["messages"][-1]["outcome"]) == ("cancelled", "interrupted")
    assert (later["status"], len(payments)) == ("done", 1)


async def test_a_damaged_thread_says_so_and_hides_no_other(tmp_path):
    async with chatting(lambda ctx: "Heard.", tmp_path) as url:
        await say(url, "Owls")
        await say(url, "Bats", "two")
        with closing(sqlite3.connect(tmp_path / "chat.db")) as database, database:
            database.execute("UPDATE thena_entries SET entry = x'00' WHERE instr(entry, 'Owls')")
        status, text = await fetch(f"{url}threads/one")
        _, listed = await fetch(f"{url}threads")

    assert (status, "is damaged" in text) == (409, True)
    assert listed["threads"][0]["title"] == "Bats"


async def test_the_list_has_only_this_chats_threads_and_the_latest_first(tmp_path):
    def echo(ctx):
        return "Heard."

    async with App(echo, checkpoints=SqliteCheckpoints(tmp_path / "chat.db")) as service:
        await service.run("A customer's", thread="one")
        await service.run("On no thread")
    async with chatting(echo, tmp_path, name="other:desk") as url:
        await say(url, "Another graph's")

    async with chatting(echo, tmp_path) as url:
        assert await turns(url) == []
        for text, thread in [("Owls", "one"), ("Bats", "two"), ("More", "one")]:
            await say(url, text, thread)
        _, listed = await fetch(f"{url}threads")

    assert [(row["id"], row["title"]) for row in listed["threads"]] == [
        ("one", "Owls"),
        ("two", "Bats"),
    ]


@pytest.mark.parametrize(
    ("status", "options"),
    [
        (403, {"json": saying("Hi"), "headers": {"Origin": "http://127.0.0.1:1"}}),
        (403, {"json": saying("Hi"), "headers": {"Origin": "null"}}),
        (403, {"json": saying("Hi"), "headers": {"Host": "other.example"}}),
        (415, {"data": "{}"}),
        (400, {"data": "{", "headers": {"Content-Type": "application/json"}}),
        (400, {"json": {"messages": 1}}),
    ],
)
async def test_a_foreign_or_malformed_request_starts_no_run(tmp_path, status, options):
    async with chatting(Agent("clerk", Scripted("Hello.")), tmp_path) as url:
        assert (await fetch(f"{url}threads/one", "POST", **options))[0] == status
        assert await turns(url) == []


@pytest.mark.parametrize("path", ["", "threads", "threads/one", "reports/"])
@pytest.mark.parametrize("headers", [{"Origin": "http://127.0.0.1:1"}, {"Host": "other.example"}])
async def test_another_site_can_read_nothing(tmp_path, path, headers):
    async with chatting(Agent("clerk", Scripted()), tmp_path) as url:
        assert (await fetch(url + path))[0] == 200
        assert (await fetch(url + path, headers=headers))[0] == 403


async def test_an_oversized_body_is_refused(tmp_path):
    body, headers = io.BytesIO(b" " * (MAX_BODY_BYTES + 1)), {"Content-Type": "application/json"}
    async with chatting(Agent("clerk", Scripted()), tmp_path) as url:
        assert (await fetch(f"{url}threads/one", "POST", data=body, headers=headers))[0] == 413


async def test_a_paused_thread_refuses_another_message(tmp_path):
    @tool(approval=True)
    def refund() -> None:
        """Pay back."""

    clerk = Agent("clerk", Scripted(call("refund")), tools=[refund])
    async with chatting(loop(clerk), tmp_path) as url:
        await say(url, "Pay")
        status, text = await say(url, "Well?")

    assert (status, "is paused" in text) == (409, True)


async def test_the_page_allows_only_its_own_sources_and_no_frame(tmp_path):
    async with (
        chatting(Agent("clerk", Scripted()), tmp_path) as url,
        ClientSession() as session,
        session.get(url) as response,
    ):
        policy = set(response.headers["Content-Security-Policy"].split("; "))

    assert {"default-src 'none'", "img-src data:", "frame-ancestors 'none'"} <= policy
