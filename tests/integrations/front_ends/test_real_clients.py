"""The real `@ag-ui/client` and the real `ai`, on Node, each in a conversation with a script."""

import asyncio
import json
import shutil
from pathlib import Path
from subprocess import PIPE

import front_ends
import pytest

from tests.cookbook.serving import on_aiohttp
from tests.integrations.front_ends.shop import Shop, in_step
from tests.models import Responder, add
from tests.servers import node
from thena import Agent, App, File, Image, ProviderError, ask, branch, loop, parallel, seq, tool
from thena.checkpoints import MemoryCheckpoints
from thena.testing import call

pytestmark = pytest.mark.real

CALLS = {
    "add": call("add", a=1, b=2),
    "refund": call("refund", dollars=60),
    "locate": call("locate"),
    "draw": call("draw"),
}


@tool
def draw() -> list[str | Image | File]:
    """Draw a chart."""
    chart, notes = Image.from_bytes(b"GIF89a"), File.from_bytes(b"Milk", name="notes.txt")
    return ["Drawn.", chart, Image.from_url("https://example.com/chart.png"), notes]


async def respond(request):
    await asyncio.sleep(0.01)  # So that each reply has heartbeats.
    last = request.messages[-1]
    if last.role == "tool":
        request.on_reasoning("Let me see.")
        return "Sorry." if last.is_error else f"Result: {last.content.splitlines()[-1]}"
    if last.content == "fail":
        raise ProviderError("gpu7 is down.")
    return f"It says {last.files[0].text}." if last.files else [CALLS[last.content]]


@pytest.fixture
def converse(tmp_path, monkeypatch):
    monkeypatch.setattr("thena.integrations.front_ends.exchange.HEARTBEAT_SECONDS", 0.001)
    program, packages = node.install()
    (tmp_path / "node_modules").symlink_to(packages / "node_modules")

    async def run(script, *arguments):
        """What the client held after each request. It must warn of nothing."""
        shop = Shop()
        clerk = Agent("clerk", Responder(respond), tools=[add, draw, *shop.tools])
        routes = {
            "branch": parallel(*in_step("left", "right")),
            "ask": seq(ask("How many?", output=int), lambda ctx: f"{ctx.output} it is."),
        }
        graph = branch(lambda ctx: ctx.history[-1].content, routes, default=loop(clerk))
        service = front_ends.on_aiohttp(App(graph, checkpoints=MemoryCheckpoints()))
        copy = shutil.copy(Path(__file__).with_name(script), tmp_path)
        async with on_aiohttp(service) as (port, _):
            command = [program, copy, f"http://127.0.0.1:{port}", *front_ends.USERS, *arguments]
            client = await asyncio.create_subprocess_exec(*command, stdout=PIPE, stderr=PIPE)
            printed, warned = await client.communicate()
        assert (warned.decode(), client.returncode) == ("", 0)
        assert shop.paid == [20]
        return json.loads(printed)

    return run


def check_what_both_protocols_show(seen):
    assert seen["add"]["calls"] == [["add", {"a": 1, "b": 2}]] and seen["add"]["results"] == ["3"]
    assert (seen["add"]["reasoning"], seen["add"]["texts"]) == (["Let me see."], ["Result: 3"])
    assert sorted(seen["branch"]["texts"]) == ["left agrees.", "right agrees."]
    assert [one.rpartition(",")[2] for one in seen["draw"]["media"]] == [
        "R0lGODlh",
        "https://example.com/chart.png",
        "TWlsaw==",
    ]
    assert seen["refund"]["calls"] == [["refund", {"dollars": 60}]]
    assert "Paid 20." in seen["approved"]["results"][0] and seen["approved"]["texts"]
    assert seen["denied"]["texts"] == ["Sorry."]
    assert seen["locate"]["calls"] == [["locate", {}]] and not seen["locate"]["results"]
    assert seen["located"]["texts"] == ["Result: Bergen"]
    assert seen["answered"]["texts"] == ["3 it is."]
    assert seen["read"]["texts"] == ["It says Milk."]


def endings_other_than(usual, seen):
    return {name: reply["ending"] for name, reply in seen.items() if reply["ending"] != usual}


async def test_the_ag_ui_client_holds_a_conversation(converse):
    check_what_both_protocols_show(seen := await converse("ag_ui.mjs"))
    assert endings_other_than("success", seen) == {
        "refund": "interrupt",
        "ask": "interrupt",
        "withdrawn": "cancelled",
        "fail": "The run failed.",
    }


@pytest.mark.parametrize("package", ["ai", "ai6"])
async def test_the_ai_sdk_holds_a_conversation(converse, package):
    check_what_both_protocols_show(seen := await converse("vercel.mjs", package))
    states = [seen[name]["states"] for name in ("refund", "approved", "denied")]
    assert states == [["approval-requested"], ["output-available"], ["output-denied"]]
    assert endings_other_than("stop", seen) == {
        **dict.fromkeys(["refund", "locate", "ask"], "tool-calls"),
        "withdrawn": "The question got no answer, so the run was given up.",
        "fail": "The run failed.",
    }
