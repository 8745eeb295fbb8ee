"""When a `Sampling.tool_choice` is in force. A call that was forced for ever would end no loop."""

from dataclasses import replace as with_settings
from functools import lru_cache
from typing import Any

from msgspec.structs import replace

from thena import wording
from thena.errors import DefinitionError
from thena.providers.base import ChatRequest
from thena.providers.settings import Sampling
from thena.values.messages import Message


def note_cue(memo: dict[Any, Any], cue: str) -> None:
    """Note in a request's memo that thena may say `cue` as a user would. That renews no choice."""
    memo[note_cue, cue] = True


def settled(request: ChatRequest, *, may_force: bool) -> ChatRequest:
    """The request with the choice that holds for it: none without tools, "auto" once lapsed."""
    choice, names = request.sampling.tool_choice, [tool.name for tool in request.tools]
    if not names:
        return with_choice(request, None)
    if choice in (None, "auto", "none"):
        return request
    if not may_force or _has_called(request):
        return with_choice(request, "auto")
    if choice != "required" and choice not in names:
        raise DefinitionError(
            f"{request.path}: Sampling's tool_choice is {choice!r}, but the agent has no such "
            f'tool. Use "auto", "none", "required" or one of its tools: {", ".join(names)}.'
        )
    return request


def with_choice(request: ChatRequest, choice: str | None) -> ChatRequest:
    """The request with another choice."""
    return replace(request, sampling=_choosing(request.sampling, choice))


@lru_cache(maxsize=256)  # A provider keeps what it has encoded for as long as the object is one.
def _choosing(sampling: Sampling, choice: str | None) -> Sampling:
    return with_settings(sampling, tool_choice=choice)


def _has_called(request: ChatRequest) -> bool:
    """Whether the agent at the request's path has called a tool since the last user message."""
    turn = request.path.rpartition("/")[0]
    for message in reversed(request.messages):
        if message.tool_calls and (not message.agent or turn.endswith(f":{message.agent}")):
            return True
        if message.role == "user" and not _is_our_own(message, request):
            break
    return False


def _is_our_own(message: Message, request: ChatRequest) -> bool:
    return message.content == wording.BLANK_REPLY or (note_cue, message.content) in request.memo
