"""thena's own session sends what any other would, though it writes a small request at once."""

import asyncio

import aiohttp
import pytest

from tests.providers.asking import ask, user
from tests.stand_in import Raw, StandIn
from thena import Agent, App, OpenAIChat, Provider, Reply, run


@pytest.mark.parametrize("size", [10, 100_000, 2_000_000])
@pytest.mark.parametrize(
    "headers",
    [None, {"host": "gateway.test", "user-agent": "Mine", "X-Team": "a"}, {"Accept-Encoding": ""}],
)
async def test_a_request_is_the_same_on_a_lent_session(size, headers):
    async with StandIn(default="ok") as server, aiohttp.ClientSession() as session:
        provider = server.provider(api_key="key", headers=headers)
        for lent in (None, session):
            assert (await ask(provider, user("é" * size), session=lent)).content == "ok"
    own, other = server.requests
    assert (own.url, own.body) == (other.url, other.body)
    assert sorted((name.lower(), value) for name, value in own.headers.items()) == sorted(
        (name.lower(), value) for name, value in other.headers.items()
    )


async def test_small_and_large_requests_share_a_connection():
    async with StandIn(default="ok") as server, App(Agent("agent", server.provider())) as app:
        for size in (1, 59_000, 100_000, 1):
            assert (await app.run("x" * size)).output == "ok"
    assert len({seen.port for seen in server.requests}) == 1


async def test_a_request_that_expects_a_go_ahead_waits_for_it():
    early = []

    async def serve(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n")
        writer.write(b'{"choices":[{"message":{"content":"ok"},"finish_reason":"stop"}]}')
        writer.write_eof()
        early.append(await reader.read())
        writer.close()
        served.set()

    served = asyncio.Event()
    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        assert (await ask(OpenAIChat("m", url, headers={"Expect": "100-continue"}))).content == "ok"
        await served.wait()
    assert early == [b""]


async def test_a_provider_of_your_own_may_send_anything_through_the_session():
    class Mine(Provider):
        async def chat(self, request):
            options = {"data": b"[1]", "params": {"q": "1"}, "cookies": {"a": "b"}}
            async with request.session.put(server.url, **options) as response:
                return Reply(await response.text())

    async with StandIn(Raw("ok")) as server:
        assert (await run(Agent("agent", Mine()), "Hi")).output == "ok"
    [seen] = server.requests
    assert (seen.url, seen.headers["Cookie"], seen.body) == ("/?q=1", "a=b", [1])


async def test_instrumentation_that_traces_every_session_sees_the_request(monkeypatch):
    sent, tracing, initialize = [], aiohttp.TraceConfig(), aiohttp.ClientSession.__init__

    async def note(session, context, params):
        sent.append(bytes(params.chunk))

    def traced(session, **options):
        initialize(session, **options, trace_configs=[tracing])

    tracing.on_request_chunk_sent.append(note)
    monkeypatch.setattr(aiohttp.ClientSession, "__init__", traced)
    async with StandIn("ok") as server:
        await ask(server.provider(), user("Hello"))
    assert b"Hello" in b"".join(sent)
