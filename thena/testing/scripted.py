"""A model that says what a test tells it to."""

import asyncio
import inspect
import re
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeAlias

from thena.errors import DefinitionError
from thena.graph.tools import Tool
from thena.parsing import DEFAULT_PARSERS, Parser
from thena.providers.base import ChatRequest, Provider, Reply, check_settings
from thena.providers.pricing import Pricing
from thena.providers.settings import Sampling, ToolMode
from thena.values.messages import ToolCall

Line: TypeAlias = str | ToolCall | Sequence[ToolCall] | Reply | BaseException
Script: TypeAlias = Line | Callable[[ChatRequest], Line | Awaitable[Line]]


def call(name: str | Tool, /, **arguments: Any) -> ToolCall:
    """A scripted call of a tool, given by its name or as itself."""
    return ToolCall("", name if isinstance(name, str) else name.name, arguments)


class Scripted(Provider):
    """Gives its replies in order, one for each model call, and fails when they run out.

    A reply is a string, a `call(...)`, a list of calls, a `Reply`, an exception to raise, or a
    function of the request that returns one of those. Only a `Reply` can carry token counts.

    A token budget needs those on every reply, and a cost budget needs `pricing=` too. A call that
    is written as text amid prose may be put back to the model, which takes one more reply.

    Attributes:
        requests: What it was sent, in order.
    """

    model = "scripted"

    def __init__(
        self,
        *replies: Script,
        sampling: Sampling | None = None,
        parsers: Sequence[Parser] = DEFAULT_PARSERS,
        tool_mode: ToolMode = "native",
        tool_examples: bool = True,
        pricing: Pricing | None = None,
    ) -> None:
        self.sampling, self.parsers = sampling, parsers
        self.tool_mode, self.tool_examples, self.pricing = tool_mode, tool_examples, pricing
        check_settings(self)
        self.requests: list[ChatRequest] = []
        self._replies = deque(replies)

    async def chat(self, request: ChatRequest) -> Reply:
        self.requests.append(request)
        if not self._replies:
            raise DefinitionError(
                f"Scripted has no reply left for call {len(self.requests)}, at {request.path}. "
                "Add one to the script."
            )
        script = self._replies.popleft()
        await asyncio.sleep(0)  # As a real model does, it lets other tasks run.
        line = script(request) if callable(script) else script
        reply = _as_reply(await line if inspect.isawaitable(line) else line)
        if request.on_text:
            for word in re.findall(r"\S+\s*|\s+", reply.content):
                request.on_text(word)
        return reply


def _as_reply(line: object) -> Reply:
    match line:
        case BaseException():
            raise line
        case Reply():
            return line
        case str():
            return Reply(line)
        case ToolCall():
            return Reply(tool_calls=(line,))
        case list() | tuple() if all(isinstance(one, ToolCall) for one in line):
            return Reply(tool_calls=tuple(line))
    raise DefinitionError(
        f"Scripted can't reply with {line!r:.60}. Give it a string, a call(...), a list of calls, "
        "a Reply, an exception, or a function of the request."
    )
