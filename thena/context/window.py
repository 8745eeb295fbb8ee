"""A plugin that keeps a long conversation inside the model's context."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from math import inf
from typing import Any

from msgspec.structs import replace

from thena import wording
from thena.errors import DefinitionError
from thena.graph.checks import check_count
from thena.graph.context import RunContext
from thena.graph.plugins import Plugin
from thena.providers.base import ChatRequest, Reply
from thena.text import as_text
from thena.values.messages import Message

_REPAIR = wording.INVALID_OUTPUT.partition("{")[0]


def context_window(
    *,
    max_messages: int | None = None,
    max_chars: int | None = None,
    max_tool_chars: int | None = None,
) -> Plugin:
    """Trim what is sent, oldest first and by whole exchanges, and tell the model of the cut.

    The system message, the run's prompt and the latest exchange are always sent, even past a
    limit. The stored history is unchanged.

    Args:
        max_messages: The most messages in a request.
        max_chars: The most characters of text and arguments in a request.
        max_tool_chars: The most characters kept of each tool result.
    """
    limits = {
        "max_messages": max_messages,
        "max_chars": max_chars,
        "max_tool_chars": max_tool_chars,
    }
    if all(limit is None for limit in limits.values()):
        raise DefinitionError(f"context_window: set at least one of {', '.join(limits)}.")
    for name, limit in limits.items():
        if limit is not None:
            check_count(f"context_window: {name}", limit)

    async def trim(
        request: ChatRequest,
        ctx: RunContext[Any],
        call_next: Callable[[ChatRequest], Awaitable[Reply]],
    ) -> Reply:
        messages = [_shortened(message, max_tool_chars) for message in request.messages]
        kept = _fitted(messages, ctx._position.scope.task, max_messages or inf, max_chars or inf)
        return await call_next(replace(request, messages=tuple(kept)))

    return Plugin("context_window", chat=trim)


def _shortened(message: Message, limit: int | None) -> Message:
    if limit is None or message.role != "tool" or len(message.content) <= limit:
        return message
    note = wording.CUT_TEXT.format(count=len(message.content) - limit)
    return replace(message, content=message.content[:limit] + note)


def _fitted(
    messages: list[Message], task: Message | None, most_messages: float, most_chars: float
) -> list[Message]:
    """The pinned messages, a note of the cut, and as many of the latest exchanges as fit."""
    if _count(messages) <= most_messages and _chars(messages) <= most_chars:
        return messages
    pinned = _pinned(messages, task)
    always = [_note(len(messages)), *(messages[index] for index in pinned)]
    most_messages -= len(always)
    most_chars -= _chars(always)
    cut = len(messages)
    for start in _exchange_starts(messages):
        exchange = [] if start in pinned else messages[start:cut]
        most_messages -= len(exchange) + bool(exchange and _gets_cue(messages, cut - 1))
        most_chars -= _chars(exchange)
        if min(most_messages, most_chars) < 0 and cut < len(messages):
            break
        cut = start
    head = [messages[index] for index in pinned if index < cut]
    return messages if cut == len(head) else [*head, _note(cut - len(head)), *messages[cut:]]


def _pinned(messages: list[Message], task: Message | None) -> list[int]:
    """Where the system message and the task are. An edited task is the first user message."""
    users = [index for index, message in enumerate(messages) if message.role == "user"]
    tasks = [index for index in users if messages[index] == task]
    return [0] * (messages[0].role == "system") + (tasks[-1:] or users[:1])


def _exchange_starts(messages: list[Message]) -> Iterator[int]:
    """Where it is safe to cut, latest first: never before a result, or a request to repair."""
    for index, message in reversed(list(enumerate(messages))):
        if message.role != "tool" and not message.content.startswith(_REPAIR):
            yield index


def _gets_cue(messages: list[Message], index: int) -> bool:
    """Whether the runner will put a cue after this message, which then counts too."""
    return all(message.role == "assistant" for message in messages[index : index + 2])


def _count(messages: list[Message]) -> int:
    return len(messages) + sum(_gets_cue(messages, index) for index in range(len(messages)))


def _note(count: int) -> Message:
    return Message("user", wording.CUT_MESSAGES.format(count=count))


def _chars(messages: Sequence[Message]) -> int:
    calls = (call for message in messages for call in message.tool_calls)
    return sum(len(m.content) for m in messages) + sum(len(as_text(c.arguments)) for c in calls)
