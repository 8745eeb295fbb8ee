"""`thena serve-mcp`: serve tools and graphs over the Model Context Protocol."""

import asyncio
from argparse import ArgumentParser, Namespace

from thena.cli.target import load
from thena.errors import DefinitionError


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("target", metavar="MODULE:NAME", help="a server, a tool or a list of tools")


def run(args: Namespace) -> int:
    """Serve until the client leaves."""
    asyncio.run(_over_stdio(args.target))
    return 0


async def _over_stdio(target: str) -> None:
    from mcp.server import Server
    from mcp.server.stdio import stdio_server

    server = load(target)
    if not isinstance(server, Server):
        raise DefinitionError(f"{target} is not an MCP server.")
    async with stdio_server() as (reader, writer):
        await server.run(reader, writer, server.create_initialization_options())
