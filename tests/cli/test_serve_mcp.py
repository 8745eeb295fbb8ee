import re
import signal
import subprocess
import sys

import aiohttp
import pytest
from mcp import Client, StdioServerParameters, types

from thena.cli import main
from thena.integrations.mcp import mcp_tools

SHOP = """
import os

from thena import Agent, Provider, Reply, as_tool, ask, seq
from thena.integrations.mcp import mcp_server

print("importing", end="")


class Echo(Provider):
    async def chat(self, request):
        print("thinking", end="")
        os.write(1, b"below Python")
        return Reply(request.messages[-1].content.upper())


desk = as_tool(Agent("clerk", Echo()), "desk", "Ask the clerk.")
tools = [desk, as_tool(seq(ask("Your name?")), "greet", "Ask for a name.")]
server = mcp_server(tools, name="shop")
"""
COMMAND = [sys.executable, "-m", "thena", "serve-mcp"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    (folder / "shop.py").write_text(SHOP)
    return folder


@pytest.fixture(scope="module")
def url(folder):
    command = [*COMMAND, "shop:server", "--http", "--port", "0"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield re.search(r"http://127\.0\.0\.1:\d+/mcp", process.stdout.readline())[0]
        finally:
            process.send_signal(signal.SIGINT)
            process.communicate()
    assert process.returncode == 0


def on_stdio(folder, target, request):
    environment = {"PYTHONPATH": str(request.config.rootpath)}
    return StdioServerParameters(
        command=COMMAND[0], args=[*COMMAND[1:], target], cwd=folder, env=environment
    )


async def converse(server, mode):
    async def answer(context, form):
        return types.ElicitResult(action="accept", content={"answer": "Ada"})

    async with Client(server, mode=mode, elicitation_callback=answer) as client:
        names = [tool.name for tool in (await client.list_tools()).tools]
        results = [await client.call_tool(name, {"prompt": "héllo"}) for name in names]
    return {name: result.content[0].text for name, result in zip(names, results, strict=True)}


async def test_the_official_client_calls_a_graph_that_prints_over_stdio(folder, request):
    said = await converse(on_stdio(folder, "shop:tools", request), "legacy")
    assert said == {"desk": "HÉLLO", "greet": "Ada"}


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_the_official_client_calls_a_graph_over_http(url, mode):
    assert await converse(url, mode) == {"desk": "HÉLLO", "greet": "Ada"}


async def test_thenas_client_calls_a_graph_over_both_transports(folder, url, request):
    for server in on_stdio(folder, "shop:desk", request), url:
        async with mcp_tools(server, include=["desk"]) as [desk]:
            assert (await desk(prompt="hello")).content == "HELLO"


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "example.com"}, 421),
        ({"Origin": "https://example.com"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
    ],
)
async def test_other_hosts_and_origins_are_refused(url, headers, status):
    ping = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
    async with aiohttp.ClientSession() as http, http.post(url, json=ping, headers=headers) as reply:
        assert reply.status == status


def test_a_target_that_cannot_be_served_says_what_can(capsys, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    assert main(["serve-mcp", "thena:DEFAULT_CUE"]) == 1
    assert "as_tool(graph" in capsys.readouterr().err
