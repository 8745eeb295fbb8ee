"""What wraps every model call and tool call of an app."""

import inspect
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeAlias, TypeVar

from thena.errors import DefinitionError
from thena.events import Event
from thena.graph.agents import MaybeAwaitable
from thena.graph.checks import check_callback, check_name
from thena.graph.context import RunContext
from thena.providers.base import ChatRequest, Reply
from thena.values.messages import ToolCall, ToolResult

Asked = TypeVar("Asked")
Given = TypeVar("Given")
Middleware: TypeAlias = Callable[
    [Asked, RunContext[Any], Callable[[Asked], Awaitable[Given]]], MaybeAwaitable[Given]
]

_CALLBACKS = {
    "on_event": ("event",),
    "chat": ("request", "ctx", "call_next"),
    "tool": ("call", "ctx", "call_next"),
    "lifespan": (),
}


@dataclass(frozen=True)
class Plugin:
    """Behaviour for a whole app. The first plugin in `App(plugins=...)` is outermost.

    `chat` sees a request before the cue and the tool mode apply, and a reply after calls were read
    from its text. In a streamed run, listeners have the text by then. A tool that it takes out of
    `request.tools` does not run. Arguments that `tool` changes are validated again, and then fail
    if the call needs approval. If `lifespan` fails to start, the app's next use tries again.

    A `tool` that calls `call_next` twice runs the tool twice, in a durable run too. An exception in
    middleware fails the turn. Inside an `as_tool` that is the tool's failure, so the calling model
    reads it, masked. One task enters and leaves every `lifespan`.

    Attributes:
        name: Names it in errors.
        on_event: Sync, and called with every event. An exception is logged and harms nothing.
        chat: `(request, ctx, call_next) -> Reply`, around each model call.
        tool: `(call, ctx, call_next) -> ToolResult`, around each tool call.
        lifespan: Makes an async context manager, which is open while the app is.
    """

    name: str
    _: KW_ONLY
    on_event: Callable[[Event], object] | None = None
    chat: Middleware[ChatRequest, Reply] | None = None
    tool: Middleware[ToolCall, ToolResult] | None = None
    lifespan: Callable[[], AbstractAsyncContextManager[object]] | None = None

    def __post_init__(self) -> None:
        check_name("Plugin", self.name)
        for name, parameters in _CALLBACKS.items():
            if (callback := getattr(self, name)) is not None:
                check_callback(f"plugin {self.name!r}: {name}", callback, *parameters)
        if inspect.iscoroutinefunction(self.on_event):
            raise DefinitionError(
                f"plugin {self.name!r}: on_event must be sync, so that it never holds a run up. "
                "Put the event on a queue, and read that from a task of its lifespan."
            )
        if inspect.isasyncgenfunction(self.lifespan):
            raise DefinitionError(
                f"plugin {self.name!r}: decorate lifespan with @contextlib.asynccontextmanager."
            )
