"""A request to a model, or a call of a tool, passed through one plugin's middleware."""

from collections.abc import Awaitable
from typing import Any

from msgspec.structs import replace

from thena import wording
from thena.errors import DefinitionError
from thena.graph.plugins import Plugin
from thena.providers.base import ChatRequest, Reply
from thena.runner.place import Effect, Handler
from thena.values.messages import ToolResult


async def around_request(plugin: Plugin, proceed: Handler, effect: Effect) -> Reply:
    """A tool that the plugin takes out of the request can't be called by what lies inside it."""

    async def inner(passed: Effect) -> Reply:
        reply: Reply = await proceed(passed)
        if reply.tool_calls and (hidden := _names(effect.input) - _names(passed.input)):
            calls = [
                replace(call, error=wording.NOT_OFFERED) if call.name in hidden else call
                for call in reply.tool_calls
            ]
            return replace(reply, tool_calls=tuple(calls))
        return reply

    reply: Reply = await _through(plugin, "chat", Reply, inner, effect)
    return reply


def around_call(plugin: Plugin, proceed: Handler, effect: Effect) -> Awaitable[ToolResult]:
    return _through(plugin, "tool", ToolResult, proceed, effect)


async def _through(
    plugin: Plugin, chain: str, gives: type, proceed: Handler, effect: Effect
) -> Any:
    place, asked = f"plugin {plugin.name!r}: {chain}", effect.input

    def call_next(passed: object) -> Awaitable[Any]:
        if not isinstance(passed, type(asked)):
            raise DefinitionError(f"{place} must pass call_next a {type(asked).__name__}.")
        return proceed(replace(effect, input=passed))

    given = await effect.at.hook(plugin.name, getattr(plugin, chain), asked, after=(call_next,))
    if not isinstance(given, gives):
        raise DefinitionError(
            f"{place} must return a {gives.__name__}, such as the one from call_next, "
            f"not {type(given).__name__}."
        )
    return given


def _names(request: ChatRequest) -> set[str]:
    return {tool.name for tool in request.tools}
