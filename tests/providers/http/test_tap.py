"""A stream is passed on from the connection's own callback, and behaves as if a task read it."""

import asyncio
import zlib
from contextlib import suppress
from contextvars import ContextVar

import aiohttp
import pytest

from tests.providers.asking import ask, events, every_protocol
from tests.stand_in import Raw, Says, StandIn, call, framed, wire
from thena import Agent, App, ProviderError, tool

END = {"choices": [{"delta": {}, "finish_reason": "stop"}]}


def saying(text):
    return {"choices": [{"delta": {"content": text}}]}


def compressed(*listed):
    packer = zlib.compressobj(wbits=31)
    pieces = [
        packer.compress(framed("chat", event)) + packer.flush(zlib.Z_SYNC_FLUSH) for event in listed
    ]
    return [*pieces, packer.flush()]


async def test_a_compressed_stream_is_read_whole_however_far_a_piece_expands():
    body = compressed(saying("a"), saying("b" * 3_000_000), saying("c"), END)
    async with StandIn(Raw(body, headers={"Content-Encoding": "gzip"})) as server:
        reply = await ask(server.provider(), streamed=True)
    assert reply.content == "a" + "b" * 3_000_000 + "c"


@pytest.mark.parametrize("whole_pieces", [0, 1])
async def test_a_damaged_compressed_stream_fails_without_waiting_for_its_end(whole_pieces):
    body = [*compressed(saying("a"))[:whole_pieces], b"\xff" * 64]
    async with StandIn(Raw(body, headers={"Content-Encoding": "gzip"}, then="stall")) as server:
        with pytest.raises(ProviderError):
            await ask(server.provider(retry=False), streamed=True)


async def test_streams_and_whole_replies_share_a_connection():
    async with StandIn(default="ok") as server, App(Agent("agent", server.provider())) as app:
        for start in (app.start, app.run, app.start, app.start):
            assert (await start("Hi")).output == "ok"
    assert len({seen.port for seen in server.requests}) == 1


async def test_a_listener_has_the_context_of_its_call_on_a_connection_that_another_opened():
    caller, heard = ContextVar("caller"), []
    reply = events("chat", saying("a"), saying("b"), END)
    async with StandIn(default=reply) as server, aiohttp.ClientSession() as session:
        for name in ("first", "second"):
            caller.set(name)
            await ask(
                server.provider(), session=session, on_text=lambda _: heard.append(caller.get())
            )
    assert heard == ["first", "first", "second", "second"]


async def test_what_a_listener_raises_is_raised_as_itself_and_ends_the_request():
    def listen(text):
        if text == "b":
            raise BrokenPipeError

    async with StandIn(events("chat", saying("a"), saying("b"), then="stall")) as server:
        with pytest.raises(BrokenPipeError):
            await ask(server.provider(), on_text=listen)
        await server.client_left.wait()
    assert not asyncio.current_task().cancelling()


async def test_a_listener_has_the_task_of_its_call():
    tasks = []
    async with StandIn(events("chat", saying("a"), saying("b"), saying("c"), END)) as server:
        await ask(server.provider(), on_text=lambda _: tasks.append(asyncio.current_task()))
    assert tasks == [asyncio.current_task()] * 3


@every_protocol
@pytest.mark.parametrize("with_headers", [True, False])
@pytest.mark.parametrize("end, status", [("cancel", "cancelled"), ("stop", "stopped")])
async def test_a_run_that_is_ended_at_a_replys_last_piece_calls_no_tool(
    protocol, with_headers, end, status
):
    wiped = []

    @tool
    async def wipe() -> None:
        """Wipe the disk."""
        wiped.append(True)

    def in_one_piece(seen):
        body = b"".join(wire(seen, Says("Wiping.", calls=[call("wipe")])).body)
        later = Raw([b"\n", body], headers={"Content-Length": str(1 + len(body))})
        return Raw(body) if with_headers else later

    async with (
        StandIn(in_one_piece) as server,
        App(Agent("agent", server.provider(protocol), tools=[wipe])) as app,
    ):
        run = app.start("Hi")
        with suppress(asyncio.CancelledError):
            async for _ in run.text():
                getattr(run, end)()
    assert (run.so_far.status, wiped) == (status, [])


async def test_a_task_that_has_caught_its_cancellation_can_still_stream():
    async def say_farewell():
        asyncio.current_task().cancel()
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(0)
        return await ask(server.provider(), streamed=True)

    async with StandIn("Good bye.") as server:
        assert (await asyncio.create_task(say_farewell())).content == "Good bye."
