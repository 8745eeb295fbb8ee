import asyncio
import json
import socket
import threading
from contextlib import asynccontextmanager, suppress

import aiohttp
import pytest

from thena import (
    Agent,
    App,
    DefinitionError,
    FatalToolError,
    Image,
    ThenaError,
    branch,
    each,
    loop,
    parallel,
    run,
    tool,
)
from thena.checkpoints import SqliteCheckpoints
from thena.testing import Scripted, call
from thena.viewer import viewer

KEY = "sk-proj-" + "a1B2" * 10


def repeat(ctx):
    return ctx.history[-1].content


@asynccontextmanager
async def watching(**limits):
    """A viewer that stays up, and a client for it."""
    urls = []
    plugin = viewer(0, on_ready=urls.append, **limits)
    async with plugin.lifespan(), aiohttp.ClientSession(urls[0], read_bufsize=2**22) as client:
        yield plugin, client


async def next_batch(response):
    while not (line := await response.content.readline()).startswith(b"data: "):
        assert line, "The stream ended."
    return json.loads(line.removeprefix(b"data: "))


async def listed(client):
    async with client.get("/events") as response:
        return {entry["run_id"]: entry["status"] for entry in await next_batch(response)}


async def records(client, run_id):
    async with client.get(f"/runs/{run_id}/events") as response:
        return (await next_batch(response))["records"]


def names(records, event):
    return [record[event]["name"] for record in records if event in record]


async def test_a_node_is_sent_while_it_is_still_running():
    release = asyncio.Event()

    async def wait(ctx):
        await release.wait()

    async with watching() as (plugin, client), App(wait, plugins=[plugin]) as app:
        running = app.start("Go.", run_id="one")
        async with client.get("/runs/one/events") as response:
            seen = []
            while names(seen, "started") != ["wait", "wait"]:
                seen += (await next_batch(response))["records"]
            assert names(seen, "finished") == []
            release.set()
            await running
            while len(names(seen, "finished")) < 2:
                seen += (await next_batch(response))["records"]


async def test_concurrent_runs_are_kept_apart():
    async with watching() as (plugin, client), App(repeat, plugins=[plugin]) as app:
        await asyncio.gather(*(app.run(f"<{n}>", run_id=f"run-{n}") for n in range(50)))

        assert await listed(client) == {f"run-{n}": "done" for n in range(50)}
        text = json.dumps(await records(client, "run-7"))
        assert [n for n in range(50) if f"<{n}>" in text] == [7]


async def test_each_message_and_image_is_sent_once():
    picture = Image.from_bytes(b"GIF89a-picture")
    agent = Agent("reader", Scripted(*[call("missing")] * 4, "Done."), "The system prompt.")

    async with watching() as (plugin, client):
        await run(loop(agent), ["Look.", picture], plugins=[plugin], run_id="one")
        text = json.dumps(await records(client, "one"))

    assert text.count("The system prompt.") == 1
    assert text.count("image/gif") == 1


async def test_what_is_sent_grows_in_step_with_parallel_conversations():
    async def size(turns):
        speakers = [Agent(name, Scripted(*map(str, range(turns)))) for name in "ab"]
        talks = [loop(one, until=lambda ctx: False, max_iterations=turns) for one in speakers]
        await run(parallel(*talks), "Go.", plugins=[plugin], run_id="one")
        return len(json.dumps(await records(client, "one")))

    async with watching() as (plugin, client):
        assert await size(100) < 10.5 * await size(10)


async def test_the_edits_spell_out_every_request():
    def forget_some(ctx):
        if ctx.iteration % 3 == 0:
            del ctx.history[1]

    models = [Scripted(*(f"{name}{turn % 4}" for turn in range(8))) for name in "ab"]
    talks = {
        number: loop(Agent("a", model, "Talk."), forget_some, until=lambda ctx: ctx.iteration == 8)
        for number, model in enumerate(models)
    }
    step = each(lambda ctx: talks.keys(), branch(lambda ctx: ctx.item, talks))
    async with watching() as (plugin, client):
        await run(step, "Go.", plugins=[plugin], run_id="one")
        ends = [record for record in await records(client, "one") if "finished" in record]

    messages, threads, histories = [], {0: []}, []
    for added in (end["added"] for end in ends if "added" in end):
        messages += added.get("messages", [])
        for edit in added["histories"]:
            threads[edit["thread"]] = threads[edit["base"]][: edit["keeps"]] + edit["adds"]
            histories.append(edit["system"] + threads[edit["thread"]])

    sent = {end["finished"]["path"]: end["finished"]["data"].get("request") for end in ends}
    for request in (*models[0].requests, *models[1].requests):
        shown = [messages[index]["content"] for index in histories[sent[request.path]["messages"]]]
        assert shown == [message.content for message in request.messages]


async def test_no_secret_reaches_a_browser_even_from_a_streamed_run():
    @tool
    def connect(password: str) -> str:
        """Connect."""
        raise FatalToolError("No connection.") from OSError("the-cause")

    model = Scripted(f"The key is {KEY}.", call("connect", password="hunter2"))
    step = loop(Agent("leaker", model, tools=[connect]), until=lambda ctx: False)
    async with watching() as (plugin, client), App(step, plugins=[plugin]) as app:
        with pytest.raises(FatalToolError):
            await app.start(f"Use {KEY}", data="private-data", run_id="one")
        async with client.get("/events") as response:
            text = json.dumps([await next_batch(response), await records(client, "one")])

    assert "No connection." in text
    assert [s for s in ("a1B2", "hunter2", "the-cause", "private-data") if s in text] == []


async def test_the_oldest_finished_run_makes_room_before_a_running_one():
    started, release = asyncio.Event(), asyncio.Event()

    async def wait(ctx):
        started.set()
        await release.wait()

    async with watching(max_runs=3) as (plugin, client), App(wait, plugins=[plugin]) as app:
        slow = app.start("Go.", run_id="slow")
        await started.wait()
        for run_id in "abc":
            await run(repeat, "Go.", plugins=[plugin], run_id=run_id)

        assert await listed(client) == {"slow": "running", "b": "done", "c": "done"}
        assert "does not hold this run" in json.dumps(await records(client, "a"))
        release.set()
        await slow


async def test_the_list_tells_of_a_run_that_was_dropped():
    async with watching(max_runs=1) as (plugin, client), client.get("/events") as response:
        await run(repeat, "Go.", plugins=[plugin], run_id="old")
        await next_batch(response)
        await run(repeat, "Go.", plugins=[plugin], run_id="new")

        while {"run_id": "old", "dropped": True} not in await next_batch(response):
            pass


async def test_runs_are_dropped_to_stay_within_max_bytes():
    async with watching(max_bytes=100_000) as (plugin, client):
        for run_id in "abcd":
            await run(lambda ctx: None, "word " * 8_000, plugins=[plugin], run_id=run_id)

        assert list(await listed(client)) == ["c", "d"]


async def test_a_run_larger_than_max_bytes_is_cut_and_says_so():
    step = loop(repeat, until=lambda ctx: False, max_iterations=200)

    async with watching(max_bytes=5_000) as (plugin, client):
        await run(step, "Go.", plugins=[plugin], run_id="one")
        text = json.dumps(await records(client, "one"), separators=(",", ":"))

        assert len(text) < 5_500
        assert "outgrew the viewer's max_bytes" in text
        assert await listed(client) == {"one": "exhausted"}


async def test_a_browser_that_stops_reading_holds_up_neither_runs_nor_closing():
    step = loop(lambda ctx: "x" * 1_000_000, until=lambda ctx: False, max_iterations=12)
    urls = []
    plugin = viewer(0, on_ready=urls.append)

    with socket.socket() as browser:
        async with App(step, plugins=[plugin], redact=None) as app:
            await app.run("Go.", run_id="one")
            browser.connect(("127.0.0.1", int(urls[0].rstrip("/").rpartition(":")[2])))
            browser.sendall(b"GET /runs/one/events HTTP/1.1\r\nHost: localhost\r\n\r\n")
            assert browser.recv(15) == b"HTTP/1.1 200 OK"

            assert (await app.run("Again.")).status == "exhausted"


async def test_a_paused_run_continues_and_a_repeated_id_starts_afresh(tmp_path):
    @tool(approval=True)
    def pay() -> str:
        """Pay."""
        return "Paid."

    step = loop(Agent("clerk", Scripted(call("pay"), "Done."), tools=[pay]))
    store = SqliteCheckpoints(tmp_path / "runs.db")
    async with watching() as (plugin, client):
        async with App(step, plugins=[plugin], checkpoints=store) as app:
            paused = await app.run("Pay.", run_id="one")
            await app.resume("one", decisions={paused.pending[0].id: True})
        assert names(await records(client, "one"), "finished").count("scripted") == 2

        await run(repeat, "Go.", plugins=[plugin], run_id="one")
        assert names(await records(client, "one"), "finished") == ["repeat", "repeat"]


@pytest.mark.parametrize("path", ["/", "/events", "/runs/one/", "/runs/one/events"])
async def test_a_foreign_host_is_refused(path):
    hosts = {"localhost:9": 200, "127.0.0.1": 200, "example.test": 403, "localhost.test": 403}
    async with watching() as (_, client):
        for host, status in hosts.items():
            async with client.get(path, headers={"Host": host}) as response:
                assert response.status == status


async def test_a_port_that_is_taken_is_named_with_the_way_out():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]

        with pytest.raises(ThenaError, match=rf"127.0.0.1:{port}: the port is in use.*port=0"):
            await run(repeat, "Go.", plugins=[viewer(port)])


async def test_apps_share_one_server_which_stops_with_the_last_of_them():
    urls = []

    async def note(url):
        urls.append(url)

    plugin = viewer(0, on_ready=note)
    async with App(repeat, plugins=[plugin]) as lasting:
        await lasting.run("Go.", run_id="here")
        await asyncio.to_thread(asyncio.run, run(repeat, "Go.", plugins=[plugin], run_id="there"))
        async with aiohttp.ClientSession(urls[0]) as client:
            assert list(await listed(client)) == ["here", "there"]

    assert urls[0] == urls[1]
    assert "thena-viewer" not in [thread.name for thread in threading.enumerate()]


async def test_a_browser_gets_the_end_of_a_run_whose_app_closes_at_once():
    urls = []
    plugin = viewer(0, on_ready=urls.append)
    async with aiohttp.ClientSession() as client:
        async with plugin.lifespan():
            response = await client.get(f"{urls[0]}runs/one/events")
            await run(repeat, "Go.", plugins=[plugin], run_id="one")

        assert '"status":"done"' in await response.text()


async def test_the_viewer_starts_again_with_the_runs_that_it_had():
    urls = []
    plugin = viewer(0, on_ready=urls.append)
    with suppress(ZeroDivisionError):
        await run(lambda ctx: 1 / 0, "Go.", plugins=[plugin], run_id="earlier")

    async with plugin.lifespan(), aiohttp.ClientSession(urls[1]) as client:
        assert await listed(client) == {"earlier": "failed"}


@pytest.mark.parametrize("options", [{"port": 70_000}, {"port": "80"}, {"max_runs": 0}])
def test_a_wrong_option_is_refused_at_once(options):
    with pytest.raises(DefinitionError, match="viewer: "):
        viewer(**options)


async def test_a_paused_run_outlasts_others_until_the_paused_fill_half_the_bytes(tmp_path):
    pay = tool(lambda: "Paid.", name="pay", description="Pay.", approval=True)
    step = Agent("clerk", Scripted(*[call("pay")] * 9), tools=[pay])
    store = SqliteCheckpoints(tmp_path / "runs.db")
    huge = loop(lambda ctx: "x" * 1000, until=lambda ctx: False, max_iterations=99)

    async with (
        watching(max_runs=1, max_bytes=20_000) as (plugin, client),
        App(step, plugins=[plugin], checkpoints=store) as app,
    ):
        await app.run("Go.", run_id="first")
        for run_id in "ab":
            await run(huge, "Go.", plugins=[plugin], run_id=run_id)
        assert await listed(client) == {"first": "paused", "b": "exhausted"}

        for number in range(8):
            await app.run("Go. " * 400, run_id=f"later{number}")
        assert list(kept := await listed(client))[-1] == "later7"
        assert "first" not in kept
