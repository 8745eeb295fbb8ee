"""Tools and graphs, served to MCP clients."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from typing import Any, TypeAlias

from aiohttp import ClientSession
from mcp import types
from mcp.server import Server, ServerRequestContext
from mcp.server.request_state import RequestStateBoundary, RequestStateSecurity

from thena import wording
from thena.app.options import ReportOption
from thena.errors import DefinitionError
from thena.graph.checks import check_list
from thena.graph.plugins import Plugin
from thena.graph.tools import Tool
from thena.integrations.mcp.answers import refusal
from thena.integrations.mcp.served import WAIT_SECONDS, Outcome, Served
from thena.providers.base import Provider
from thena.recording.display.log import Log
from thena.recording.masking.secrets import Redact, redact_secrets
from thena.values.budget import Budget

_Open: TypeAlias = dict[str, Served]


def mcp_server(
    tools: Sequence[Tool[..., Any]],
    *,
    name: str = "thena",
    instructions: str | None = None,
    data: Any = None,
    budget: Budget | None = None,
    log: Log = False,
    report: ReportOption = None,
    redact: Redact | None = redact_secrets,
    plugins: Sequence[Plugin] = (),
    provider: Provider | str | None = None,
    session: ClientSession | None = None,
) -> Server[Any]:
    """The MCP SDK's `Server` for these tools. Each call is a run of its own.

    A call that needs approval or an answer asks the client's user, and is refused if the client
    can't ask. `log`, `report`, `redact`, `plugins`, `provider` and `session` are as for `App`.

    A typed value is also sent as structured content, under `result` if it is no object. Its schema
    comes from the return type, or from a graph's last step. A graph that falls short is an error
    with its status, and an exception is an error with only the run's id. A client may ask for
    progress, and its cancellation cancels the run.

    The form of an approval has the field `approve`. That of a question has `answer`, or the fields
    of a flat record, and is shown up to three times. A waiting call lives in this process, for an
    hour under the 2026-07-28 protocol. A graph that may wait needs a state that can be saved.

    The SDK's client answers ten rounds of questions in one call, unless you raise its
    `input_required_max_rounds`.

    Args:
        tools: What clients may call. `as_tool` makes a tool of a graph.
        name: What the server calls itself.
        instructions: Tells a client's model how to use the server.
        data: Becomes `ctx.data` in every call.
        budget: What each call may spend.
    """
    check_list("mcp_server: tools", tools, Tool, " For a graph, use as_tool.")
    check_list("mcp_server: plugins", plugins, Plugin)
    if not isinstance(budget, Budget | None):
        raise DefinitionError("Pass budget=Budget(...).")
    named = {tool.name: tool for tool in tools}
    if len(named) < len(tools):
        names = [tool.name for tool in tools]
        twice = max(names, key=names.count)
        raise DefinitionError(f"mcp_server: two tools are named {twice!r}. Rename one.")
    serve = partial(
        Served,
        data=data,
        budget=budget,
        log=log,
        report=report,
        redact=redact,
        # Each tool has an app of its own, but a lifespan is entered once for them all.
        plugins=[replace(plugin, lifespan=None) for plugin in plugins],
        provider=provider,
        session=session,
    )
    listed = [serve(tool).listing for tool in tools]

    @asynccontextmanager
    async def lifespan(_: Server[_Open]) -> AsyncIterator[_Open]:
        async with AsyncExitStack() as stack:
            for plugin in plugins:
                if plugin.lifespan:
                    await stack.enter_async_context(plugin.lifespan())
            served = {key: serve(tool) for key, tool in named.items()}
            for one in served.values():
                stack.push_async_callback(one.aclose)
            yield served

    async def list_tools(*_: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=listed)

    server = Server(
        name,
        version=version("thena"),
        instructions=instructions,
        lifespan=lifespan,
        on_list_tools=list_tools,
        on_call_tool=_call_tool,
    )
    # This ties an answer to the tool, the arguments and the login that it was asked for.
    sealing = RequestStateSecurity.ephemeral(ttl=WAIT_SECONDS)
    server.middleware.append(RequestStateBoundary(sealing, default_audience=name))
    return server


async def _call_tool(
    request: ServerRequestContext[_Open], params: types.CallToolRequestParams
) -> Outcome:
    served = request.lifespan_context
    if params.name not in served:
        return refusal(wording.UNKNOWN_TOOL.format(name=params.name, tools=", ".join(served)))
    return await served[params.name].answer(request, params)
