"""An MCP server's tools, as thena's."""

import hashlib
import re
from collections import Counter
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, TypeAlias

from mcp import StdioServerParameters, types
from mcp.server import MCPServer, Server

from thena.errors import DefinitionError
from thena.graph.tools import Tool
from thena.integrations.mcp.connection import Connection, SdkServer
from thena.schema.patterns import without_foreign_patterns
from thena.values.messages import ToolResult

_Include: TypeAlias = Collection[str] | Callable[[str], bool] | None

_MAX_NAME_LENGTH = 64


@asynccontextmanager
async def mcp_tools(
    server: SdkServer | Sequence[str],
    *,
    include: _Include = None,
    prefix: str = "",
    headers: Mapping[str, str] | None = None,
    timeout: float | None = 60,
) -> AsyncIterator[list[Tool]]:
    """Connect to an MCP server and give its tools, which any number of runs may call at once.

    The tools are listed once, and resources and prompts are not used. A character that model
    servers refuse in a name becomes `_`, and a `pattern` that thena can't check is left to the
    server. Text, pictures and documents in a result reach the model, and other content is only
    named. One event of an HTTP stream may hold 32 MiB.

    If an HTTP server has forgotten the session, a new one is started and the call is sent once
    more. That needs a URL, and not a `Client` or a transport. If the server dies, the connection
    drops or a gateway fails, the tool raises `McpError`, and the call is not sent again.

    A link in a result is passed on, and never fetched. A tool whose schema is invalid raises
    `DefinitionError` on entering, unless `include` leaves it out.

    Args:
        server: A URL, for streamable HTTP; a command as a list, for stdio; or, from the MCP SDK,
            `StdioServerParameters`, a transport, a server, or a `Client` that is not yet entered.
        include: The tools to expose, by the server's names: a list, or a function of the name.
        prefix: Goes before each name, to keep apart the tools of two servers.
        headers: Sent with each request to a URL, such as `Authorization`.
        timeout: The seconds that connecting, and then each call, may take. `None` lifts it.

    Raises:
        McpError: The server can't be started or reached, or does not answer in time.
    """
    if headers:
        _check_headers(server, headers)
    connection = Connection(_checked(server), headers, timeout)
    try:
        offered = await connection.open()
        names = _safe_names(_chosen(offered, include), prefix)
        yield [_as_tool(offered[name], safe, connection, timeout) for name, safe in names.items()]
    finally:
        await connection.close()


def _checked(server: SdkServer | Sequence[str]) -> SdkServer:
    match server:
        case str() if re.match(r"https?://", server):
            return server
        case [program, *arguments]:
            return StdioServerParameters(command=str(program), args=list(map(str, arguments)))
        case StdioServerParameters() | MCPServer() | Server() | AbstractAsyncContextManager():
            return server
    raise DefinitionError(
        'mcp_tools takes an http(s) URL, a command as a list such as ["python", "server.py"], '
        "or a server, client or transport of the MCP SDK."
    )


def _check_headers(server: object, headers: Mapping[str, str]) -> None:
    if not isinstance(server, str):
        raise DefinitionError("mcp_tools sends headers= only to a URL. Leave them out.")
    for name, value in headers.items():
        # The HTTP client would quote the value in its own error.
        if not isinstance(value, str) or not re.fullmatch(r"[!-~]([ -~]*[!-~])?", value):
            raise DefinitionError(
                f"The header {name!r} must be printable ASCII with no space or line break at "
                "either end. If it was read from a file, strip it."
            )


def _chosen(offered: Collection[str], include: _Include) -> list[str]:
    if include is None or callable(include):
        return [name for name in offered if include is None or include(name)]
    if isinstance(include, str):
        raise DefinitionError(f"mcp_tools takes a list as include=. Write [{include!r}].")
    if missing := [name for name in include if name not in offered]:
        raise DefinitionError(
            f"include= names {missing}, which the MCP server lacks. It has {list(offered)}."
        )
    return [name for name in offered if name in include]


def _safe_names(names: list[str], prefix: str) -> dict[str, str]:
    """For each of the server's names, a distinct one that every model server accepts."""
    plain = {name: re.sub(r"[^A-Za-z0-9_-]", "_", prefix + name) for name in names}
    uses = Counter(plain.values())

    def distinct(name: str, safe: str) -> str:
        if 0 < len(safe) <= _MAX_NAME_LENGTH and (uses[safe] == 1 or safe == prefix + name):
            return safe
        suffix = "_" + hashlib.sha256(name.encode()).hexdigest()[:8]
        return safe[: _MAX_NAME_LENGTH - len(suffix)] + suffix

    return {name: distinct(name, safe) for name, safe in plain.items()}


def _as_tool(remote: types.Tool, name: str, connection: Connection, timeout: float | None) -> Tool:
    async def call(**arguments: Any) -> ToolResult:
        return await connection.call(remote.name, arguments)

    description = remote.description or remote.title or ""
    schema = without_foreign_patterns(remote.input_schema)
    try:
        return Tool(name, description, schema, call, timeout=timeout)
    except DefinitionError as error:
        error.add_note(f"The MCP server calls it {remote.name!r}. include= can leave it out.")
        raise
