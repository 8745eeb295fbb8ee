"""`thena serve-mcp`: serve tools and graphs over the Model Context Protocol."""

import asyncio
import os
import signal
import socket
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from typing import TYPE_CHECKING, Any, TextIO

from thena.cli.target import load
from thena.errors import DefinitionError
from thena.graph.tools import Tool
from thena.viewer.loopback import listen, url_of

if TYPE_CHECKING:  # The other commands work without the extra.
    from mcp.server import Server

_PORT = 4103


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("target", metavar="MODULE:NAME", help="a server, a tool or a list of tools")
    parser.add_argument("--http", action="store_true", help="serve on 127.0.0.1, and not on stdio")
    parser.add_argument(
        "--port", type=int, help=f"implies --http; 0 takes any free port (default: {_PORT})"
    )


def run(args: Namespace) -> int:
    """Serve until interrupted, or until the client closes stdin."""
    with suppress(KeyboardInterrupt):
        if args.http or args.port is not None:
            _over_http(_server(args.target), _PORT if args.port is None else args.port)
        else:
            with _private_stdout() as wire:  # Importing the module may print, too.
                asyncio.run(_over_stdio(_server(args.target), wire))
    return 0


def _server(target: str) -> "Server[Any]":
    from thena.integrations.mcp import mcp_server  # First, since it names the missing extra.

    # isort: split
    from mcp.server import Server

    found = load(target)
    if isinstance(found, Server):
        return found
    tools = [found] if isinstance(found, Tool) else found
    if not isinstance(tools, list | tuple):
        raise DefinitionError(
            f"{target} is of type {type(found).__name__}. Name a tool, a list of tools or what "
            "mcp_server returns. as_tool(graph, name, description) makes a tool of a graph."
        )
    return mcp_server(tools, name=target.partition(":")[0])


@contextmanager
def _private_stdout() -> Iterator[TextIO]:
    """The real stdout. Meanwhile what anything else writes there, even a child, goes to stderr."""
    stdout = sys.stdout
    with open(os.dup(1), "w", encoding="utf-8", newline="\n") as wire:
        os.dup2(2, 1)
        try:
            with redirect_stdout(sys.stderr):
                yield wire
        finally:
            stdout.flush()
            os.dup2(wire.fileno(), 1)


async def _over_stdio(server: "Server[Any]", wire: TextIO) -> None:
    import anyio
    from mcp.server.stdio import stdio_server

    if sys.stdin.isatty():  # The SDK's thread can't be cancelled while it waits for a line.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        print("Waiting for an MCP client on stdin. For a URL, add --http.", file=sys.stderr)
    async with stdio_server(stdout=anyio.wrap_file(wire)) as (reader, writer):
        await server.run(reader, writer, server.create_initialization_options())


def _over_http(server: "Server[Any]", port: int) -> None:
    import uvicorn
    from mcp.server.transport_security import TransportSecuritySettings

    with listen(port, option="--port ") as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        hosts, port = ("127.0.0.1", "localhost"), listener.getsockname()[1]
        # A host may have any port, for a tunnel. A page on another port is another origin.
        security = TransportSecuritySettings(
            allowed_hosts=[f"{host}{ports}" for host in hosts for ports in ("", ":*")],
            allowed_origins=[f"http://{host}:{port}" for host in hosts],
        )
        application = server.streamable_http_app(transport_security=security)
        config = uvicorn.Config(
            application, log_level="warning", ws="none", timeout_graceful_shutdown=1
        )
        print(f"The MCP server is at {url_of(listener)}mcp until you press Ctrl+C.", flush=True)
        uvicorn.Server(config).run([listener])
