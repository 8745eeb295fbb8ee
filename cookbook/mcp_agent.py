"""An agent whose tools come from an MCP server.

    pip install ".[local,mcp]"
    python cookbook/mcp_agent.py
    python cookbook/mcp_agent.py "What changed?" --mcp "python my_server.py" --tool list_changes
    python cookbook/mcp_agent.py "What changed?" --mcp http://127.0.0.1:8000/mcp

Without --mcp it uses the small server below. One with many tools needs a stronger model than the
embedded one. Warning: a server's command runs with your rights, and the model may call every tool
that you expose. Name the ones that it needs with --tool.
"""

import asyncio
import shlex

from mcp.server import MCPServer
from model_flags import chosen_model, command_line

from thena import Agent, Provider, ThenaError, load_prompt, loop, run
from thena.integrations.mcp import mcp_tools


def warehouse() -> MCPServer:
    """A server on the official SDK, which runs in this process."""
    server = MCPServer("warehouse", log_level="WARNING")
    stock = {"bolts": 412, "nuts": 96, "washers": 0}

    @server.tool()
    def count_stock(item: str) -> str:
        """Count how many of an item are in stock."""
        if item not in stock:
            return f"The items are: {', '.join(stock)}."
        return f"There are {stock[item]} {item} in stock."

    return server


async def ask(question: str, model: Provider, address: str | None, names: list[str] | None) -> str:
    if not address:
        server = warehouse()
    elif address.startswith(("http://", "https://")):
        server = address
    else:
        server = shlex.split(address)
    async with mcp_tools(server, include=names) as tools:
        agent = Agent("assistant", model, load_prompt("prompts/mcp_agent.md"), tools=tools)
        result = await run(loop(agent), question, log=True)
    if result.status != "done":
        raise SystemExit(f"The agent gave no answer ({result.status}).")
    return result.text


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("question", nargs="?", default="How many bolts are in stock?")
    parser.add_argument("--mcp", help="the MCP server's URL, or the command that starts it")
    parser.add_argument("--tool", action="append", help="a tool to expose (default: all)")
    args = parser.parse_args()
    try:
        print(asyncio.run(ask(args.question, chosen_model(args), args.mcp, args.tool)))
    except ThenaError as error:
        raise SystemExit(str(error)) from None


if __name__ == "__main__":
    main()
