"""An MCP server on the official SDK. Run as a script, it serves stdio, or HTTP on a given port."""

import asyncio
import os
import sys

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

server = MCPServer("arithmetic", log_level="CRITICAL")
barriers = {}


@server.tool(name="math.add")
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool()
def refuse() -> str:
    raise ToolError("the drawer is locked")


@server.tool()
async def meet(guests: int, name: str) -> str:
    """Answers only once this many calls are under way."""
    await barriers.setdefault(guests, asyncio.Barrier(guests)).wait()
    return name


@server.tool()
def repeat(text: str, times: int) -> str:
    return text * times


@server.tool()
def process_id() -> int:
    return os.getpid()


@server.tool()
def die() -> str:
    os._exit(1)


if __name__ == "__main__":
    if sys.argv[1:]:
        server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
    else:
        server.run()
