"""An HTTP server of the protocol's generation that has sessions, behind a gateway."""

import asyncio
from collections import defaultdict
from itertools import count

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as LoopbackServer
from mcp import Client

from thena import McpError
from thena.integrations.mcp import mcp_tools


class Forgetful:
    """Its tool answers with its `word`, or with the HTTP `status` that it is given."""

    def __init__(self):
        self.sessions, self.numbers, self.ran = set(), count(1), []
        self.is_down = self.forgets_at_once = False
        self.entered, self.gates = asyncio.Event(), defaultdict(asyncio.Event)

    async def post(self, request):
        message = await request.json()
        method, session = message["method"], request.headers.get("mcp-session-id")
        if self.is_down and not session:
            return web.Response(status=503)
        if method == "initialize":
            self.sessions.add(session := str(next(self.numbers)))
            about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "a", "version": "1"}}
            result = {"protocolVersion": "2025-06-18", **about}
        elif session not in self.sessions or (method == "tools/call" and self.forgets_at_once):
            return web.Response(status=404 if session else 400)
        elif method == "tools/list":
            result = {"tools": [{"name": "echo", "inputSchema": {"type": "object"}}]}
        elif method == "tools/call":
            arguments = message["params"]["arguments"]
            self.ran.append(arguments)
            if "gate" in arguments:
                self.entered.set()
                await self.gates[arguments["gate"]].wait()
            if "status" in arguments:
                return web.Response(status=arguments["status"], headers={"Retry-After": "7"})
            result = {"content": [{"type": "text", "text": arguments["word"]}]}
        else:
            return web.Response(status=202)
        reply = {"jsonrpc": "2.0", "id": message["id"], "result": result}
        return web.json_response(reply, headers={"mcp-session-id": session})


@pytest.fixture
async def server():
    server, app = Forgetful(), web.Application()
    app.router.add_post("/mcp", server.post)
    async with LoopbackServer(app, host="127.0.0.1") as listening:
        server.url = str(listening.make_url("/mcp"))
        yield server


@pytest.mark.parametrize("given", [str, Client])
async def test_calls_that_meet_a_lost_session_share_a_new_one_and_run_once(server, given):
    words = list("abcdefgh")
    async with mcp_tools(given(server.url)) as [echo]:
        for session in ("2", "3"):
            server.sessions.clear()
            results = await asyncio.gather(*(echo(word=word) for word in words))
            assert [result.content for result in results] == words
            assert server.sessions == {session}
    assert len(server.ran) == 16


async def test_a_call_under_way_in_the_lost_session_still_gets_its_result(server):
    async with mcp_tools(server.url) as [echo]:
        slow = asyncio.create_task(echo(word="slow", gate="a"))
        await server.entered.wait()
        server.sessions.clear()
        assert (await echo(word="quick")).content == "quick"
        server.gates["a"].set()
        assert (await slow).content == "slow"


async def test_a_new_session_that_is_refused_is_tried_again_by_the_next_call(server):
    async with mcp_tools(server.url) as [echo]:
        server.sessions.clear()
        server.is_down = True
        with pytest.raises(McpError, match="HTTP 503"):
            await echo(word="a")
        server.is_down = False
        assert (await echo(word="b")).content == "b"


async def test_a_server_that_loses_every_session_is_an_error(server):
    server.forgets_at_once = True
    async with mcp_tools(server.url) as [echo]:
        with pytest.raises(McpError, match=r"HTTP 404.*was not run"):
            await echo(word="a")
    assert server.sessions == {"1", "2"}


async def test_each_of_several_calls_keeps_its_own_status(server):
    statuses = [401, 429, 502, 504]
    async with mcp_tools(server.url) as [echo]:
        calls = [echo(status=status) for status in statuses]
        *outcomes, good = await asyncio.gather(*calls, echo(word="a"), return_exceptions=True)

    assert (good.content, len(server.ran)) == ("a", 5)
    for status, outcome in zip(statuses, outcomes, strict=True):
        assert f"(HTTP {status}, retry after 7 seconds)" in str(outcome)
        if status < 500:
            assert outcome.is_error and "unknown" not in outcome.content
        else:
            assert isinstance(outcome, McpError) and "outcome is unknown" in str(outcome)
