import asyncio
import base64
import os
import re
import signal
import sys
from contextlib import ExitStack, asynccontextmanager
from dataclasses import replace
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as LoopbackServer
from mcp import Client, MCPError, StdioServerParameters, types
from mcp.server import Server

from tests.integrations.mcp_server import server as arithmetic
from tests.servers.processes import free_port, listens, running
from thena import (
    Agent,
    App,
    DefinitionError,
    File,
    Image,
    McpError,
    ToolResult,
    loop,
    run,
    run_sync,
)
from thena.integrations.mcp import mcp_tools
from thena.testing import Scripted, call

COMMAND = [sys.executable, Path(__file__).with_name("mcp_server.py")]
TEXT = types.TextContent(text="hello")
PNG, PDF = b"\x89PNG\r\n\x1a\n....", b"%PDF-1.7 ...."


def blob(data, uri, mime_type=None):
    resource = {"uri": uri, "blob": base64.b64encode(data).decode(), "mimeType": mime_type}
    return {"type": "resource", "resource": resource}


def http_server(port):
    return running([*COMMAND, str(port)], lambda: listens(port))


@pytest.fixture(params=["stdio", "http"])
def server(request):
    """The SDK's server in a process of its own."""
    if request.param == "stdio":
        yield COMMAND
    else:
        with http_server(port := free_port()):
            yield f"http://127.0.0.1:{port}/mcp"


def offering(*names, answer=None, schema=None, next_page=lambda page: page + 1):
    """A server that lists one tool a page. A tool answers with its name, or with `answer()`."""

    async def list_tools(ctx, params):
        page = int(params.cursor or 0)
        tool = types.Tool(name=names[page], input_schema=schema or {"type": "object"})
        following = next_page(page)
        cursor = str(following) if following < len(names) else None
        return types.ListToolsResult(tools=[tool], next_cursor=cursor)

    async def call_tool(ctx, params):
        if answer:
            return await answer()
        return types.CallToolResult(content=[types.TextContent(text=params.name)])

    return Server("listing", on_list_tools=list_tools, on_call_tool=call_tool)


@asynccontextmanager
async def tools_by_name(server, **options):
    async with mcp_tools(server, **options) as tools:
        yield {tool.name: tool for tool in tools}


async def observed(tools, *calls):
    """What a model reads after it makes these calls."""
    result = await run(Agent("caller", Scripted(list(calls)), tools=tools), "Go.")
    return [(one.content, one.is_error) for one in result.history if one.role == "tool"]


@pytest.mark.real
async def test_one_connection_serves_concurrent_runs_and_its_death_is_an_observation(server):
    def reply(request):
        last = request.messages[-1]
        return last.content if last.role == "tool" else call("meet", guests=8, name=last.content)

    names = [f"guest {n} 猫" for n in range(8)]
    async with mcp_tools(server) as tools:
        async with App(loop(Agent("guest", Scripted(*[reply] * 16), tools=tools))) as app:
            assert [result.text for result in await app.map(names)] == names
        for last_call in (call("die"), call("math_add", a=1, b=2)):
            [(words, is_error)] = await observed(tools, last_call)
            assert is_error
            assert "has stopped or can't be reached" in words


@pytest.mark.real
@pytest.mark.parametrize("protocol", ["auto", "legacy"])
async def test_results_and_errors_cross_both_transports(server, protocol):
    if protocol == "legacy":
        is_url = isinstance(server, str)
        stdio = StdioServerParameters(command=sys.executable, args=[str(COMMAND[1])])
        server = Client(server if is_url else stdio, mode="legacy")
    async with tools_by_name(server) as tools:
        assert await tools["math_add"](a=2, b=3) == ToolResult("5")
        assert (await tools["refuse"]()).is_error
        assert (await tools["repeat"](text="é", times=200_000)).content == "é" * 200_000


@pytest.mark.real
async def test_calls_work_again_once_an_http_server_is_back():
    port = free_port()
    with ExitStack() as servers:
        servers.enter_context(http_server(port))
        async with tools_by_name(f"http://127.0.0.1:{port}/mcp") as tools:
            with pytest.raises(McpError):
                await tools["die"]()
            servers.close()
            servers.enter_context(http_server(port))
            assert len((await tools["repeat"](text="a", times=2**21)).content) == 2**21


@pytest.mark.real
async def test_cancelling_the_block_ends_even_a_frozen_server():
    frozen = asyncio.Future()

    async def use():
        async with tools_by_name(COMMAND) as tools:
            process_id = int((await tools["process_id"]()).content)
            os.kill(process_id, signal.SIGSTOP)
            frozen.set_result(process_id)
            await tools["math_add"](a=1, b=2)

    task = asyncio.create_task(use())
    process_id = await frozen
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    with pytest.raises(ProcessLookupError):
        os.kill(process_id, 0)


async def test_a_tool_keeps_its_description_and_its_failures_are_observations():
    async with mcp_tools(arithmetic, include=["math.add", "refuse"]) as tools:
        assert tools[0].description == "Add two numbers."
        added, invalid, refused = await observed(
            tools, call("math_add", a=2, b=3), call("math_add", a="two", b=3), call("refuse")
        )
    assert added == ("5", False)
    assert invalid[1] and "Invalid arguments" in invalid[0]
    assert refused[1] and "the drawer is locked" in refused[0]


async def test_a_protocol_error_is_an_observation():
    async def answer():
        raise MCPError(types.INVALID_PARAMS, "no such drawer")

    async with mcp_tools(offering("open", answer=answer)) as [tool]:
        assert await tool() == ToolResult("no such drawer", is_error=True)


async def test_a_call_that_is_never_answered_times_out():
    async with mcp_tools(offering("wait", answer=asyncio.Event().wait), timeout=30) as [tool]:
        assert tool.timeout == 30
        [(words, is_error)] = await observed([replace(tool, timeout=0.01)], call("wait"))
    assert is_error and "timed out" in words


async def test_every_page_is_listed_under_names_that_are_safe_and_distinct():
    names = ["a.b", "a_b", "a/b", "c.d", "x" * 100, "x" * 101, "猫", "犬"]
    async with tools_by_name(offering(*names), prefix="s_") as tools:
        assert [(await tool()).content for tool in tools.values()] == names
        assert (await tools["s_a_b"]()).content == "a_b"
    assert "s_c_d" in tools
    assert all(re.fullmatch(r"s_[A-Za-z0-9_-]{1,62}", name) for name in tools)


async def test_pages_that_run_in_a_circle_are_read_once():
    async with tools_by_name(offering("a", "b", next_page=lambda page: 1 - page)) as tools:
        assert list(tools) == ["a", "b"]


@pytest.mark.parametrize("include", [["read.a"], {"read.a"}, lambda name: name.startswith("read.")])
async def test_include_picks_tools_by_the_servers_names(include):
    async with tools_by_name(offering("read.a", "write.a"), include=include) as tools:
        assert list(tools) == ["read_a"]


@pytest.mark.parametrize(
    ("content", "structured", "expected"),
    [
        ([TEXT, TEXT], {"said": "hello"}, "hello\nhello"),
        ([], {"sum": 5}, '{"sum":5}'),
        ([types.ImageContent(data="AAAA", mime_type="image/png")], None, r"\[.*image/png.*\]"),
        ([types.ImageContent(data="é", mime_type="image/png")], None, r"\[.*image/png.*\]"),
        ([types.AudioContent(data="AAAA", mime_type="audio/wav")], None, r"\[.*audio/wav.*\]"),
        ([blob(b"PK", "file:///a.zip", "application/zip")], None, r"\[.*application/zip.*\]"),
        ([blob(b"", "file:///a.pdf")], None, r"\[.*binary.*\]"),
        ([types.ResourceLink(name="log", uri="file:///log")], None, '{.*"file:///log".*}'),
        ([{"type": "resource", "resource": {"uri": "file:///a", "text": "inner"}}], None, "inner"),
    ],
)
async def test_each_kind_of_content_becomes_text(content, structured, expected):
    async def answer():
        return types.CallToolResult(content=content, structured_content=structured)

    async with mcp_tools(Client(offering("show", answer=answer))) as [tool]:
        assert re.fullmatch(expected, (await tool()).content)


@pytest.mark.parametrize(
    ("server", "options", "message"),
    [
        ("python server.py", {}, "a command as a list"),
        ([], {}, "a command as a list"),
        (Path("server.py"), {}, "a command as a list"),
        (COMMAND, {"headers": {"a": "b"}}, "only to a URL"),
        (offering("a"), {"include": "a"}, r"Write \['a'\]"),
        (offering("a"), {"include": ["b"]}, r"names \['b'\].* has \['a'\]"),
        (offering("a", schema={"type": "object", "required": 1}), {}, "can leave it out"),
    ],
)
async def test_a_mistake_names_its_fix(server, options, message):
    with pytest.raises(DefinitionError, match=message):
        await mcp_tools(server, **options).__aenter__()


@pytest.mark.parametrize(
    ("command", "timeout", "message"),
    [
        (["no-such-program"], None, "'no-such-program'.*FileNotFoundError"),
        ([sys.executable, "-c", "pass"], None, "could not be used"),
        ([sys.executable, "-c", "import sys; sys.stdin.read()"], 0.1, "within 0.1 seconds"),
    ],
)
async def test_a_command_that_is_no_server_is_a_clear_error(command, timeout, message):
    with pytest.raises(McpError, match=message):
        await mcp_tools(command, timeout=timeout).__aenter__()


async def test_headers_are_sent_and_an_error_shows_no_key():
    received = []

    async def refuse(request):
        received.append(request.headers["Authorization"])
        raise web.HTTPUnauthorized

    app = web.Application()
    app.router.add_post("/s3cret", refuse)
    async with LoopbackServer(app, host="127.0.0.1") as refusing:
        url, headers = str(refusing.make_url("/s3cret")), {"Authorization": "Bearer s3cret"}
        with pytest.raises(McpError, match=r"at 127\.0\.0\.1.*HTTP 401") as refused:
            await mcp_tools(url, headers=headers).__aenter__()
        with pytest.raises(DefinitionError, match="Authorization") as malformed:
            await mcp_tools(url, headers={"Authorization": "s3cret\n"}).__aenter__()
    with pytest.raises(McpError, match="could not be used") as down:
        await mcp_tools(url).__aenter__()
    assert set(received) == {"Bearer s3cret"}
    assert "s3cret" not in f"{refused.value} {malformed.value} {down.value}"


async def test_an_error_in_the_block_comes_out_as_itself():
    with pytest.raises(KeyError):
        async with mcp_tools(arithmetic):
            raise KeyError


async def test_a_tool_fails_at_once_on_another_loop_or_after_the_block():
    async with mcp_tools(offering("a")) as [tool]:
        result = run_sync(Agent("caller", Scripted(call("a")), tools=[tool]), "Go.")
    assert "on the same event loop" in result.history[-1].content
    with pytest.raises(McpError, match="not connected"):
        await tool()


async def test_a_pattern_that_python_cannot_check_is_left_to_the_server():
    properties = {"word": {"pattern": r"^\p{L}+$"}, "name": {"pattern": r"^\p{Script=Han}+$"}}
    schema = {"type": "object", "properties": properties, "patternProperties": {r"\p{Han}": {}}}
    calls = call("spell", word="crème", name="猫", 犬=1), call("spell", word="1")
    async with mcp_tools(offering("spell", schema=schema)) as tools:
        good, bad = await observed(tools, *calls)
    assert good == ("spell", False)
    assert "does not match" in bad[0]


@pytest.mark.parametrize("blank", ["", " \n"])
async def test_structured_content_is_sent_when_the_text_is_blank(blank):
    async def answer():
        content = [types.TextContent(text=blank)]
        return types.CallToolResult(content=content, structured_content={"trees": 2})

    async with mcp_tools(offering("count", answer=answer)) as tools:
        assert await observed(tools, call("count")) == [('{"trees":2}', False)]


@pytest.mark.parametrize("refuses", [True, False])
async def test_a_servers_error_is_masked_before_the_model_reads_it(refuses):
    words = "can't reach postgres://ada:hunter2@db"

    async def answer():
        if refuses:
            raise MCPError(types.INTERNAL_ERROR, words)
        return types.CallToolResult(content=[types.TextContent(text=words)], is_error=True)

    async with mcp_tools(offering("query", answer=answer)) as tools:
        told = await observed(tools, call("query"))
    assert told == [(words.replace("hunter2", "[REDACTED]"), True)]


@pytest.mark.parametrize("is_error", [False, True])
async def test_pictures_and_documents_reach_the_model(is_error):
    content = [
        TEXT,
        types.ImageContent(data=base64.b64encode(PNG).decode(), mime_type="image/jpeg"),
        blob(PNG + b"2", "screen://shot"),
        blob(PDF, "https://files.test/home/my%20bill.pdf?key=s3cret", "application/pdf"),
        blob(b"a,b", "file:///rows.csv", "application/octet-stream"),
    ]

    async def answer():
        return types.CallToolResult(content=content, is_error=is_error)

    async with mcp_tools(offering("show", answer=answer)) as tools:
        result = await run(Agent("caller", Scripted(call("show")), tools=tools), "Go.")
    told = result.history[-1]
    assert (told.content, told.is_error) == ("hello", is_error)
    assert told.images == (Image.from_bytes(PNG), Image.from_bytes(PNG + b"2"))
    assert told.files == (
        File.from_bytes(PDF, name="my bill.pdf"),
        File.from_bytes(b"a,b", name="rows.csv"),
    )
