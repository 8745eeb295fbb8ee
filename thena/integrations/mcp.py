"""An MCP server's tools, as thena's. Needs the `mcp` extra."""

import asyncio
import hashlib
import re
from collections import Counter
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from typing import Any, TypeAlias

from thena import wording
from thena.errors import DefinitionError, McpError, missing_extra
from thena.graph.tools import RelayedError, Tool
from thena.schema.patterns import without_foreign_patterns
from thena.text import as_text
from thena.values.messages import ToolResult

try:
    import anyio
    import httpx2
    from mcp import Client, MCPError, StdioServerParameters, types
    from mcp.client import Transport
    from mcp.client.streamable_http import streamable_http_client
    from mcp.server import MCPServer, Server
    from mcp.shared.exceptions import ConnectionClosedError
except ImportError as error:
    raise missing_extra("thena.integrations.mcp", "mcp") from error

__all__ = ["mcp_tools"]

_SdkServer: TypeAlias = str | StdioServerParameters | Client | Transport | MCPServer | Server[Any]
_Include: TypeAlias = Collection[str] | Callable[[str], bool] | None

_MAX_NAME_LENGTH = 64
_MAX_EVENT_BYTES = 32 * 2**20


@asynccontextmanager
async def mcp_tools(
    server: _SdkServer | Sequence[str],
    *,
    include: _Include = None,
    prefix: str = "",
    headers: Mapping[str, str] | None = None,
    timeout: float | None = 60,
) -> AsyncIterator[list[Tool]]:
    """Connect to an MCP server and give its tools, which any number of runs may call at once.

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
    connection = _Connection(_checked(server), headers)
    try:
        offered = await connection.open(timeout)
        names = _safe_names(_chosen(offered, include), prefix)
        yield [_as_tool(offered[name], safe, connection, timeout) for name, safe in names.items()]
    finally:
        await connection.close()


class _Connection:
    """An SDK client, held by a task of its own.

    The client must be entered and left by one task. When it fails it cancels that task, and it
    wraps that task's errors in groups, so that task can't be the user's.
    """

    def __init__(self, server: _SdkServer, headers: Mapping[str, str] | None) -> None:
        self._name = _describe(server)
        self._client: Client | None = None
        self._http_refusal = ""
        self._offered: asyncio.Future[dict[str, types.Tool]] = asyncio.Future()
        self._leave = asyncio.Event()
        # Unlike Task.cancel, a scope can't interrupt the SDK while it stops a child process.
        self._scope = anyio.CancelScope()
        self._holder = asyncio.create_task(self._hold(server, headers))

    async def open(self, timeout: float | None) -> dict[str, types.Tool]:
        """The server's tools, by name."""
        outcomes: list[asyncio.Future[Any]] = [self._offered, self._holder]
        await asyncio.wait(outcomes, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        if self._offered.done():
            return self._offered.result()
        if not self._holder.done():
            raise McpError(
                f"{self._name} did not list its tools within {timeout:g} seconds. "
                "Check that it speaks MCP, or raise timeout=."
            )
        cause = self._holder.exception()
        while isinstance(cause, BaseExceptionGroup):
            cause = cause.exceptions[0]
        raise McpError(
            f"{self._name} could not be used: {type(cause).__name__}: {cause}{self._http_refusal}. "
            "Check its command, or its URL and headers."
        ) from cause

    async def call(self, name: str, arguments: dict[str, Any]) -> ToolResult:
        if not self._client or asyncio.get_running_loop() is not self._holder.get_loop():
            raise McpError(
                f"{self._name} is not connected. "
                "Await its tools inside `async with mcp_tools(...)`, on the same event loop."
            )
        try:
            result = await self._client.call_tool(name, arguments)
        except ConnectionClosedError as error:
            raise McpError(
                f"{self._name} has stopped or can't be reached. The call's outcome is unknown."
            ) from error
        except MCPError as error:
            return RelayedError(error.message, is_error=True)
        text = _result_text(result)
        return RelayedError(text, is_error=True) if result.is_error else ToolResult(text)

    async def close(self) -> None:
        self._leave.set()
        if not self._offered.done():
            self._scope.cancel()
        # A failure has been reported by `open` or `call`, or came too late to matter.
        await asyncio.shield(asyncio.gather(self._holder, return_exceptions=True))

    async def _hold(self, server: _SdkServer, headers: Mapping[str, str] | None) -> None:
        with self._scope:
            async with AsyncExitStack() as stack:
                if isinstance(server, str):
                    http = httpx2.AsyncClient(headers=headers, timeout=None, trust_env=False)
                    http.event_hooks["response"].append(self._note_refusal)
                    server = streamable_http_client(
                        server,
                        http_client=await stack.enter_async_context(http),
                        max_sse_event_size=_MAX_EVENT_BYTES,
                        keep_open_on_network_error=True,
                    )
                client = server if isinstance(server, Client) else Client(server)
                self._client = await stack.enter_async_context(client)
                stack.callback(setattr, self, "_client", None)
                self._offered.set_result(await _list_tools(client))
                await self._leave.wait()

    async def _note_refusal(self, response: httpx2.Response) -> None:
        """The SDK's errors leave the status out, so a bad key would read like any failure."""
        self._http_refusal = f" (HTTP {response.status_code})" if response.is_error else ""


def _checked(server: _SdkServer | Sequence[str]) -> _SdkServer:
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


def _describe(server: _SdkServer) -> str:
    """Name a server without its path, query or arguments, where keys are often put."""
    if isinstance(server, str):
        authority = re.split(r"[/?#]", server)[2]
        return f"The MCP server at {authority.rpartition('@')[2]}"
    if isinstance(server, StdioServerParameters):
        return f"The MCP server run by {server.command!r}"
    return "The MCP server"


async def _list_tools(client: Client) -> dict[str, types.Tool]:
    tools: dict[str, types.Tool] = {}
    cursor, cursors = None, set[str | None]()
    while cursor not in cursors:  # The last page leads to None, which the first was asked with.
        cursors.add(cursor)
        page = await client.list_tools(cursor=cursor)
        tools |= {tool.name: tool for tool in page.tools}
        cursor = page.next_cursor
    return tools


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


def _as_tool(remote: types.Tool, name: str, connection: _Connection, timeout: float | None) -> Tool:
    async def call(**arguments: Any) -> ToolResult:
        return await connection.call(remote.name, arguments)

    description = remote.description or remote.title or ""
    schema = without_foreign_patterns(remote.input_schema)
    try:
        return Tool(name, description, schema, call, timeout=timeout)
    except DefinitionError as error:
        error.add_note(f"The MCP server calls it {remote.name!r}. include= can leave it out.")
        raise


def _result_text(result: types.CallToolResult) -> str:
    parts = [_block_text(block) for block in result.content]
    has_text = any(isinstance(b, types.TextContent) and b.text.strip() for b in result.content)
    if result.structured_content is not None and not has_text:
        parts = [*filter(str.strip, parts), as_text(result.structured_content)]
    return "\n".join(parts)


def _block_text(block: types.ContentBlock) -> str:
    content = block.resource if isinstance(block, types.EmbeddedResource) else block
    if isinstance(content, types.TextContent | types.TextResourceContents):
        return content.text
    if isinstance(content, types.ResourceLink):
        return content.model_dump_json(by_alias=True, exclude_none=True)
    return wording.NOT_TEXT.format(kind=content.mime_type or "binary")
