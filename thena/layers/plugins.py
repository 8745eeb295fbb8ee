"""A call passed through the plugins that wrap it."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Literal, TypeVar

from thena.errors import DefinitionError
from thena.graph.plugins import Plugin
from thena.runner.place import Node

Asked = TypeVar("Asked")
Given = TypeVar("Given")


async def through(
    plugins: Sequence[Plugin],
    node: Node,
    asked: Asked,
    innermost: Callable[[Asked], Awaitable[Given]],
    gives: type[Given],
) -> Given:
    """`innermost(asked)`, inside each plugin's middleware for this kind of node."""
    if not plugins:
        return await innermost(asked)
    plugin, inner = plugins[0], plugins[1:]
    chain: Literal["chat", "tool"] = "chat" if node.kind == "chat" else "tool"
    place = f"plugin {plugin.name!r}: {chain}"

    def call_next(passed: Asked) -> Awaitable[Given]:
        if not isinstance(passed, type(asked)):
            raise DefinitionError(f"{place} must pass call_next a {type(asked).__name__}.")
        return through(inner, node, passed, innermost, gives)

    given = await node.call(plugin.name, getattr(plugin, chain), asked, after=(call_next,))
    if not isinstance(given, gives):
        raise DefinitionError(
            f"{place} must return a {gives.__name__}, such as the one from call_next, "
            f"not {type(given).__name__}."
        )
    return given
