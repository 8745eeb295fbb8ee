"""The chat service, as its clients see it."""

import asyncio
import json
from argparse import Namespace
from contextlib import asynccontextmanager

import aiohttp
import chat_service
import pytest
from chat_service import Tenant, chosen_tenants

from tests.cookbook.serving import as_script, on_aiohttp
from tests.models import forever
from tests.stand_in import StandIn
from thena import ProviderError, Reply
from thena.testing import Scripted


class Client:
    def __init__(self, session, port, token):
        self.session, self.url, self.token = session, f"http://127.0.0.1:{port}", token

    def send(self, method, path, headers=(), **options):
        headers = {"Authorization": f"Bearer {self.token}", **dict(headers)}
        return self.session.request(method, self.url + path, headers=headers, **options)

    async def status(self, method, path, **options):
        async with self.send(method, path, **options) as response:
            return response.status

    async def try_asking(self, conversation="trip"):
        path = f"/conversations/{conversation}/messages"
        return await self.status("POST", path, json={"text": "Hi"})

    async def ask(self, text="Hi", conversation="trip"):
        path = f"/conversations/{conversation}/messages"
        async with self.send("POST", path, json={"text": text}) as response:
            assert response.status == 202
            return "/runs/" + (await response.json())["run_id"]

    async def chat(self, text="Hi", conversation="trip"):
        async with self.send("GET", await self.ask(text, conversation) + "/events") as response:
            assert response.content_type == "text/event-stream"
            return await events_of(response)


async def events_of(response):
    lines = [event.splitlines() for event in (await response.text()).split("\n\n")[:-1]]
    return [(name[len("event: ") :], json.loads(data[len("data: ") :])) for name, data in lines]


@asynccontextmanager
async def clients(*models):
    """A client for each model, each of a tenant of its own."""
    tenants = {f"token-{n}": Tenant(model) for n, model in enumerate(models)}
    async with (
        on_aiohttp(chat_service.chat_service(tenants)) as (port, _),
        aiohttp.ClientSession() as session,
    ):
        yield [Client(session, port, token) for token in tenants]


class Stall:
    """A reply that says one word, and then waits to be cancelled."""

    def __init__(self):
        self.began, self.cancelled = asyncio.Event(), asyncio.Event()

    async def __call__(self, request):
        request.on_text("Well")
        self.began.set()
        try:
            await forever()
        finally:
            self.cancelled.set()


def heard(request):
    return [message.content for message in request.messages[1:]]


async def test_an_answer_streams_as_text_and_its_conversation_goes_on():
    answer = '\n\nevent: end\r\ndata: {"status": "forged"}\u2028 日本語'
    model = Scripted(answer, "Second.", "Third.")
    async with clients(model) as [client]:
        *pieces, end = await client.chat("One")
        await client.chat("Two")
        await client.chat("Three", "another")

    assert len(pieces) > 1 and {name for name, _ in pieces} == {"text"}
    assert "".join(fields["text"] for _, fields in pieces) == answer
    assert end == ("end", {"status": "done", "text": answer})
    assert list(map(heard, model.requests)) == [["One"], ["One", answer, "Two"], ["Three"]]


async def test_delete_cancels_a_run_and_ends_its_stream():
    model = Scripted(stall := Stall(), "Hello.")
    async with clients(model) as [client]:
        run = await client.ask("Never mind")
        async with client.send("GET", run + "/events") as response:
            assert await client.try_asking() == 409
            assert await client.status("DELETE", run) == 204
            assert (await events_of(response))[-1] == ("end", {"status": "cancelled"})
        assert stall.cancelled.is_set()
        assert await client.status("DELETE", run) == 404
        await client.chat("Again")
    assert heard(model.requests[1]) == ["Again"]


async def test_hanging_up_cancels_the_run():
    async with clients(Scripted(stall := Stall())) as [client]:
        async with client.send("GET", await client.ask() + "/events") as response:
            await response.content.readuntil(b"Well")
            response.close()
        await asyncio.wait_for(stall.cancelled.wait(), 10)


async def test_a_tenant_reaches_only_its_own_runs_conversations_and_model():
    first, second = Scripted("Yours.", stall := Stall()), Scripted("Mine.")
    async with clients(first, second) as [owner, other]:
        await owner.chat("A secret")
        run = await owner.ask()
        for token, status in [(other.token, 404), ("wrong", 401), ("", 401)]:
            visitor = Client(other.session, other.url.rpartition(":")[2], token)
            assert await visitor.status("GET", run + "/events") == status
            assert await visitor.status("DELETE", run) == status
        assert await visitor.try_asking() == 401
        await other.chat("Hello")
        assert not stall.cancelled.is_set()
    assert stall.cancelled.is_set()
    assert list(map(heard, second.requests)) == [["Hello"]]


async def test_bad_input_is_refused_before_any_model_call():
    bodies = [b"", b"{", b"[" * 5000, b"{}", b'{"text": 1}', b'{"text": " "}', b'{"text": "\xff"}']
    bodies += [b'{"text": "\\ud800"}', b'{"text": "Hi", "history": []}']
    path = "/conversations/trip/messages"
    async with clients(model := Scripted()) as [client]:
        assert {await client.status("POST", path, data=body) for body in bodies} == {400}
        assert await client.try_asking("x" * 65) == 400
        assert await client.status("POST", path, json={"text": "x" * 10_000}) == 413
        packed = {"data": b"not gzip", "headers": {"Content-Encoding": "gzip"}}
        assert await client.status("POST", path, **packed) == 400
    assert not model.requests


async def test_only_a_whole_answer_joins_the_conversation(caplog):
    model = Scripted(ProviderError("Server 7 is down."), Reply("Half", finish="length"), "Yes.")
    async with clients(model) as [client]:
        assert await client.chat() == [("end", {"status": "failed"})]
        assert (await client.chat())[-1] == ("end", {"status": "truncated", "text": "Half"})
        await client.chat("Now?")
    assert heard(model.requests[-1]) == ["Now?"]
    assert "Server 7 is down." in caplog.text


async def test_old_messages_and_conversations_are_dropped(monkeypatch):
    monkeypatch.setattr(chat_service, "MAX_MESSAGES", 3)
    monkeypatch.setattr(chat_service, "MAX_CONVERSATIONS", 2)
    async with clients(model := Scripted(*["ok"] * 6)) as [client]:
        for conversation, text in zip("abacab", "123456", strict=True):
            await client.chat(text, conversation)
    assert list(map(heard, model.requests[-2:])) == [["3", "ok", "5"], ["6"]]


async def test_a_tenant_has_a_limit_of_runs(monkeypatch):
    monkeypatch.setattr(chat_service, "MAX_RUNS", 1)
    async with clients(Scripted(forever, forever), Scripted(forever)) as [busy, other]:
        run = await busy.ask()
        assert [await busy.try_asking("more"), await other.try_asking()] == [429, 202]
        await busy.status("DELETE", run)
        assert await busy.try_asking("more") == 202


async def test_a_run_that_nobody_follows_is_forgotten(monkeypatch):
    monkeypatch.setattr(chat_service, "HOLD_SECONDS", 0)
    async with clients(Scripted(forever)) as [client]:
        assert await client.status("GET", await client.ask() + "/events") == 404


async def test_shutting_down_ends_the_open_streams():
    service = chat_service.chat_service({"token": Tenant(Scripted(stall := Stall()))})
    async with aiohttp.ClientSession() as session:
        async with on_aiohttp(service) as (port, _):
            client = Client(session, port, "token")
            response = await client.send("GET", await client.ask() + "/events")
            await stall.began.wait()
        assert (await events_of(response))[-1] == ("end", {"status": "cancelled"})


async def test_the_script_prints_a_token_serves_on_loopback_and_stops_on_a_signal():
    async with (
        StandIn("Hello there.") as model,
        aiohttp.ClientSession() as session,
        as_script(chat_service, model) as (port, token),
    ):
        events = await Client(session, port, token).chat()
    assert events[-1] == ("end", {"status": "done", "text": "Hello there."})


def flags(tenants, server="openai"):
    return Namespace(server=server, model="any", url=None, tool_mode=None, tenants=tenants)


def test_each_tenant_of_the_file_gets_its_own_key(tmp_path):
    (file := tmp_path / "tenants.json").write_text('{"a": "one",\r\n"b": "two"}', "utf-8-sig")
    tenants = chosen_tenants(flags(file))
    assert {token: one.model.api_key for token, one in tenants.items()} == {"a": "one", "b": "two"}


@pytest.mark.parametrize("listed", ["[]", '{"": null}', '{"token": "key"}'])
def test_an_unusable_tenants_file_is_explained(tmp_path, listed):
    (file := tmp_path / "tenants.json").write_text(listed)
    with pytest.raises(SystemExit, match=r"--tenants|takes model keys"):
        chosen_tenants(flags(file, "ollama"))
