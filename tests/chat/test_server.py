import io

import pytest
from aiohttp import ClientSession

from tests.chat.serving import chatting, fetch, say, saying, turns
from thena import Agent, App, loop, tool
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
