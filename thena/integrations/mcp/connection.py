"""The connection to an MCP server, which outlasts the sessions that the server forgets."""

import asyncio
import re
from collections.abc import Mapping
from contextlib import AsyncExitStack
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, TypeAlias

import anyio
import httpx2
from mcp import Client, MCPError, StdioServerParameters, types
from mcp.client import Transport
from mcp.client.streamable_http import streamable_http_client
from mcp.server import MCPServer, Server
from mcp.shared.exceptions import ConnectionClosedError, RequestTimeoutError, SessionNotFoundError

from thena.errors import McpError
from thena.graph.tools import RelayedError
from thena.integrations.mcp.results import tool_result
from thena.values.messages import ToolResult

SdkServer: TypeAlias = str | StdioServerParameters | Client | Transport | MCPServer | Server[Any]

_MAX_EVENT_BYTES = 32 * 2**20

# The SDK's errors leave the status out, but it posts each request in the context of its caller.
_posted: ContextVar[list[httpx2.Response]] = ContextVar("thena.mcp.posted")


class Connection:
    """Calls tools in the newest session with a server, and starts another when that one is lost."""

    def __init__(
        self, server: SdkServer, headers: Mapping[str, str] | None, timeout: float | None
    ) -> None:
        self._server, self._headers, self._timeout = server, headers, timeout
        self._name = _describe(server)
        self._is_url = isinstance(server.server if isinstance(server, Client) else server, str)
        self._loop: asyncio.AbstractEventLoop | None = asyncio.get_running_loop()
        self._sessions = [_Session(server, headers, self._name)]

    async def open(self) -> dict[str, types.Tool]:
        """The server's tools, by name."""
        return (await self._sessions[-1].opened(self._timeout))[1]

    async def call(self, name: str, arguments: dict[str, Any]) -> ToolResult:
        """A call that met a lost session was not run, so it is sent once more."""
        for _ in range(2):
            try:
                return await self._session().call(name, arguments, self._timeout)
            except SessionNotFoundError:
                continue
        raise McpError(
            f"{self._name} has lost its session (HTTP 404), and the call was not run. Check that "
            "all requests reach one server process, and enter mcp_tools(...) again."
        )

    async def close(self) -> None:
        self._loop = None
        for session in self._sessions:
            session.leave()
        # A failure has been reported by `open` or `call`, or came too late to matter.
        holders = [session.holder for session in self._sessions]
        await asyncio.shield(asyncio.gather(*holders, return_exceptions=True))

    def _session(self) -> "_Session":
        is_over = self._sessions[-1].is_lost or self._sessions[-1].holder.done()
        if asyncio.get_running_loop() is not self._loop or (is_over and not self._is_url):
            raise McpError(
                f"{self._name} is not connected. "
                "Await its tools inside `async with mcp_tools(...)`, on the same event loop."
            )
        if is_over:
            server = replace(self._server) if isinstance(self._server, Client) else self._server
            self._sessions = [session for session in self._sessions if not session.holder.done()]
            self._sessions.append(_Session(server, self._headers, self._name))
        return self._sessions[-1]


class _Session:
    """An SDK client, held by a task of its own.

    The client must be entered and left by one task. When it fails it cancels that task, and it
    wraps that task's errors in groups, so that task can't be the user's.
    """

    def __init__(self, server: SdkServer, headers: Mapping[str, str] | None, name: str) -> None:
        self.is_lost = False
        self._name, self._calls = name, 0
        self._posted: list[httpx2.Response] = []
        self._opened: asyncio.Future[tuple[Client, dict[str, types.Tool]]] = asyncio.Future()
        self._leave = asyncio.Event()
        # Unlike Task.cancel, a scope can't interrupt the SDK while it stops a child process.
        self._scope = anyio.CancelScope()
        self.holder = asyncio.create_task(self._hold(server, headers))
        self.holder.add_done_callback(lambda task: task.cancelled() or task.exception())

    async def opened(self, timeout: float | None) -> tuple[Client, dict[str, types.Tool]]:
        if not self._opened.done():
            outcomes: list[asyncio.Future[Any]] = [self._opened, self.holder]
            await asyncio.wait(outcomes, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        if self._opened.done():
            return self._opened.result()
        if not self.holder.done():
            raise McpError(
                f"{self._name} did not list its tools within {timeout:g} seconds. "
                "Check that it speaks MCP, or raise timeout=."
            )
        cause = self.holder.exception()
        while isinstance(cause, BaseExceptionGroup):
            cause = cause.exceptions[0]
        raise McpError(
            f"{self._name} could not be used: {type(cause).__name__}: {cause}"
            f"{_status(self._posted)}. Check its command, or its URL and headers."
        ) from cause

    async def call(self, name: str, arguments: dict[str, Any], timeout: float | None) -> ToolResult:
        posted: list[httpx2.Response] = []
        token = _posted.set(posted)
        self._calls += 1
        try:
            client, _ = await self.opened(timeout)
            return tool_result(await client.call_tool(name, arguments))
        except SessionNotFoundError:
            self.is_lost = True
            raise
        except MCPError as error:
            # A gateway that gave up on the server can't know whether the tool went on.
            is_cut_off = posted and posted[-1].status_code >= httpx2.codes.BAD_GATEWAY
            if is_cut_off or isinstance(error, ConnectionClosedError | RequestTimeoutError):
                raise McpError(
                    f"{self._name} has stopped or can't be reached{_status(posted)}. "
                    "The call's outcome is unknown."
                ) from error
            return RelayedError(error.message + _status(posted), is_error=True)
        finally:
            self._calls -= 1
            if not self._calls and (self.is_lost or not self._opened.done()):
                self.leave()  # Any sooner would cut off the calls that are still under way.
            _posted.reset(token)

    def leave(self) -> None:
        self.is_lost = True
        self._leave.set()
        if not self._opened.done():
            self._scope.cancel()

    async def _hold(self, server: SdkServer, headers: Mapping[str, str] | None) -> None:
        _posted.set(self._posted)
        with self._scope:
            async with AsyncExitStack() as stack:
                if isinstance(server, str):
                    http = httpx2.AsyncClient(headers=headers, timeout=None, trust_env=False)
                    http.event_hooks["response"].append(_note)
                    server = streamable_http_client(
                        server,
                        http_client=await stack.enter_async_context(http),
                        max_sse_event_size=_MAX_EVENT_BYTES,
                        keep_open_on_network_error=True,
                    )
                client = server if isinstance(server, Client) else Client(server)
                await stack.enter_async_context(client)
                self._opened.set_result((client, await _list_tools(client)))
                await self._leave.wait()


async def _note(response: httpx2.Response) -> None:
    if response.request.method == "POST":
        _posted.get([])[:] = [response]


def _status(posted: list[httpx2.Response]) -> str:
    if not posted or not (response := posted[-1]).is_error:
        return ""
    wait = response.headers.get("retry-after", "")
    advice = f", retry after {wait} seconds" if wait.isdecimal() else ""
    return f" (HTTP {response.status_code}{advice})"


def _describe(server: SdkServer) -> str:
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
