"""Both protocols on aiohttp and on FastAPI, over HTTP."""

import asyncio
import resource
from collections import Counter, defaultdict
from contextlib import asynccontextmanager

import aiohttp
import front_ends
import pytest

from tests.cookbook.serving import as_script, on_aiohttp, on_uvicorn
from tests.integrations.front_ends.clients import AgUi, Vercel
from tests.models import Responder, forever
from tests.stand_in import Raw, Says, StandIn, stream
from tests.stand_in import call as wire_call
from thena import Agent, App, RunContext, loop, tool
from thena.checkpoints import MemoryCheckpoints, SqliteCheckpoints
from thena.testing import Scripted, call

both_protocols = pytest.mark.parametrize("kind", [AgUi, Vercel])


@pytest.fixture(params=["aiohttp", "fastapi"])
def serve(request, monkeypatch):
    """A function from an app to a session with its service. A user's token is their name."""
    names = ["ada", "bob", *map(str, range(500))]
    monkeypatch.setattr(front_ends, "USERS", dict(zip(names, names, strict=True)))
    monkeypatch.setattr(front_ends, "NOTES", defaultdict(list))

    @asynccontextmanager
    async def serving(app):
        if request.param == "aiohttp":
            server = on_aiohttp(front_ends.on_aiohttp(app))
        else:
            server = on_uvicorn(front_ends.on_fastapi(app))
        async with server as (port, connections), session_with(port) as session:
            yield session
            await until(lambda: not connections())

    return serving


def session_with(port):
    connector = aiohttp.TCPConnector(limit=0, force_close=True)
    return aiohttp.ClientSession(f"http://127.0.0.1:{port}", connector=connector)


def post(session, client, **options):
    headers = {"Authorization": f"Bearer {client.thread}", **options.pop("headers", {})}
    return session.post(client.path, headers=headers, **options or {"json": client.body()})


async def reply(session, client, text=None):
    if text:
        client.write(text)
    async with post(session, client) as response:
        assert (response.status, response.content_type) == (200, "text/event-stream")
        return client.read(await response.read())


async def status(session, client, **options):
    async with post(session, client, **options) as response:
        assert (await response.json())["error"]
        return response.status


async def until(holds):
    async with asyncio.timeout(60):
        while not holds():
            await asyncio.sleep(0.01)


def runs_in_flight():
    return [task for task in asyncio.all_tasks() if task.get_name().startswith("thena run")]


@both_protocols
async def test_a_user_approves_a_note_that_no_other_user_reaches(serve, kind):
    model = Scripted(call("save_note", text="Milk"), call("list_notes"), "None.", "Saved it.")
    async with serve(front_ends.notes_app(model, MemoryCheckpoints())) as session:
        ada, bob = kind(None, "ada"), kind(None, "bob")
        [ticket] = (await reply(session, ada, "Note: milk")).tickets
        assert (await reply(session, bob, "My notes?")).outcomes == [("list_notes", {}, "[]")]
        bob.decide(ticket)
        assert await status(session, bob) == 400
        ada.decide(ticket, edit={"text": "Oat milk"})
        assert (await reply(session, ada)).text == "Saved it."
    assert front_ends.NOTES == {"ada": ["Oat milk"], "bob": []}


@both_protocols
async def test_each_refusal_has_its_status(serve, kind, monkeypatch):
    monkeypatch.setattr(front_ends, "MAX_BYTES", 1000)
    model = Scripted(call("local_time"))
    async with serve(front_ends.notes_app(model, MemoryCheckpoints())) as session:
        ada = kind(None, "ada")
        assert await status(session, kind(None, "nobody")) == 401
        assert await status(session, ada) == 400
        assert await status(session, ada, data=b"{") == 400
        assert await status(session, ada, data=b"{", headers={"Content-Encoding": "gzip"}) == 400
        assert await status(session, ada, data=b" " * 1001) == 413
        await reply(session, ada, "What time is it?")
        ada.write("Well?")
        assert await status(session, ada) == 409
    assert len(model.requests) == 1


@both_protocols
async def test_hanging_up_ends_the_run_and_its_tool_does_not_run_again(serve, kind):
    began = []

    @tool
    async def pay() -> str:
        """Pay."""
        began.append(True)
        await forever()

    model = Responder(lambda request: "Unsure." if began else [call("pay")])
    app = App(loop(Agent("clerk", model, tools=[pay])), checkpoints=MemoryCheckpoints())
    async with serve(app) as session:
        (ada := kind(None, "ada")).write("Pay")
        async with post(session, ada) as response:
            await until(lambda: began)
            response.close()
        await until(lambda: not runs_in_flight())
        assert (await reply(session, ada, "Did it work?")).text == "Unsure."
    assert began == [True] and "unknown" in model.requests[-1].messages[-2].content


@pytest.mark.parametrize("flags", [[], ["--fastapi"]], ids=["aiohttp", "fastapi"])
async def test_the_script_prints_a_token_and_serves_on_loopback(flags, tmp_path):
    async with StandIn("Hello there.") as model:
        script = as_script(front_ends, model, *flags, folder=tmp_path)
        async with script as (port, token), session_with(port) as session:
            assert (await reply(session, Vercel(None, token), "Hi")).text == "Hello there."


@pytest.fixture
def many_files():
    allowed, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(allowed, 4000), most))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, most))


@pytest.mark.real
async def test_500_streams_of_which_a_third_hang_up_leave_nothing_behind(
    serve, many_files, tmp_path, caplog
):
    """Those that leave do so at the headers, in the tool, or in the middle of the answer."""
    leaves = {str(n): ("headers", "tool", "answer")[n // 3 % 3] for n in range(0, 500, 3)}
    all_open, ran = asyncio.Barrier(501), Counter()
    may_answer, in_tool = asyncio.Event(), defaultdict(asyncio.Event)

    @tool
    async def pay(ctx: RunContext) -> str:
        """Pay."""
        ran[ctx.data] += 1
        in_tool[ctx.data].set()
        return await forever() if leaves.get(ctx.data) == "tool" else "Paid."

    async def respond(seen):
        first, last = (seen.body["messages"][index]["content"] for index in (0, -1))
        user = first.split()[0]
        if last.endswith("Again"):
            return f"Back, {user}."
        if last == user:
            await (forever() if leaves.get(user) == "headers" else may_answer.wait())
            return Says(calls=[wire_call("pay")])
        if user not in leaves:
            return f"Done, {user}."
        half = stream("chat", Says("Halfway there"))[:2]
        return Raw(half, headers={"Content-Type": "text/event-stream"}, then="stall")

    async def visit(client):
        client.write(user := client.thread)
        async with post(session, client) as response:
            assert response.status == 200
            await all_open.wait()
            match leaves.get(user):
                case None:
                    assert client.read(await response.read()).text == f"Done, {user}."
                case "tool":
                    await in_tool[user].wait()
                case "answer":
                    await response.content.readuntil(b"Halfway")
            response.close()

    clients = [(AgUi, Vercel)[n % 2](None, str(n)) for n in range(500)]
    store = SqliteCheckpoints(tmp_path / "threads.db", fsync=False)
    async with StandIn(default=respond) as model:
        # With no connection kept alive, any task of either server is one that was left behind.
        pool = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0, force_close=True))
        graph = loop(Agent("clerk", model.provider(), tools=[pay]))
        async with pool, serve(App(graph, checkpoints=store, session=pool)) as session:
            before = asyncio.all_tasks()
            async with asyncio.TaskGroup() as group:
                for client in clients:
                    group.create_task(visit(client))
                await all_open.wait()
                assert len(runs_in_flight()) == 500
                may_answer.set()
            await until(lambda: asyncio.all_tasks() <= before)

            endings = Counter((run.status, run.claimed) for run in await store.runs())
            assert endings == {("done", False): 333, ("cancelled", False): 167}
            again = await asyncio.gather(*(reply(session, one, "Again") for one in clients))

    assert [seen.text for seen in again] == [f"Back, {n}." for n in range(500)]
    assert ran == {str(n): 1 for n in range(500) if leaves.get(str(n)) != "headers"}
    assert not caplog.text
