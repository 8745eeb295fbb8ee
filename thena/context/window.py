"""A plugin that keeps a long conversation inside the model's context."""

from bisect import bisect_left
from collections.abc import Awaitable, Callable
from math import inf
from operator import le
from typing import Any

from msgspec.structs import replace

from thena import wording
from thena.context.tally import Tally
from thena.errors import DefinitionError
from thena.graph.checks import check_count
from thena.graph.context import RunContext
from thena.graph.plugins import Plugin
from thena.providers.base import ChatRequest, Reply
from thena.values.messages import Message


def context_window(
    *,
    max_messages: int | None = None,
    max_chars: int | None = None,
    max_tool_chars: int | None = None,
) -> Plugin:
    """Trim what is sent, oldest first and by whole exchanges, and tell the model of the cut.

    The system message, the user's first message, the run's prompt and the latest exchange are
    always sent, even past a limit. The user's other messages may take half of the room that is
    left. The stored history is unchanged.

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
        if trim not in request.memo:
            request.memo[trim] = Tally(ctx._position.scope.task, max_tool_chars)
        tally, history = request.memo[trim], list(request.messages)
        head = (history.pop(0),) if history and history[0].role == "system" else ()
        tally.update(history)
        room = (max_chars or inf) - sum(len(system.content) for system in head)
        kept = _fitted(tally, (max_messages or inf) - len(head), room)
        if kept is tally.messages and max_tool_chars is None:
            return await call_next(request)
        return await call_next(replace(request, messages=head + tuple(kept)))

    return Plugin("context_window", chat=trim)


def _fitted(tally: Tally, most_messages: float, most_chars: float) -> list[Message]:
    """What the user asked, a note of the cut, and as many of the latest exchanges as fit."""
    messages, starts, kept = tally.messages, tally.starts, tally.pinned()
    longest_note = len(_note(len(messages)).content)

    def room_after(cut: int) -> tuple[float, float]:
        count, chars = tally.size_from(cut)
        before = [len(messages[index].content) for index in kept if index < cut]
        before += [longest_note] if cut else []
        return most_messages - count - len(before), most_chars - chars - sum(before)

    if not starts or min(room_after(0)) >= 0:
        return messages
    spare_messages, spare_chars = (room / 2 for room in room_after(starts[-1]))
    for index in reversed(tally.prompts):
        if index < starts[-1] and index not in kept:
            spare_messages -= 1
            spare_chars -= len(messages[index].content)
            if min(spare_messages, spare_chars) < 0:
                break
            kept.add(index)
    cut = starts[bisect_left(starts, 0.0, hi=len(starts) - 1, key=lambda at: min(room_after(at)))]
    if all(map(le, room_after(cut), room_after(0))):  # The note would take more than it saves.
        return messages
    asked = [messages[index] for index in sorted(kept) if index < cut]
    return [*asked, _note(cut - len(asked)), *messages[cut:]]


def _note(count: int) -> Message:
    return Message("user", wording.CUT_MESSAGES.format(count=count))
