"""Pictures and files that a model's server refuses, and that must not fail a thread for good.

They leave the thread only if the server blames them. If it refuses a later request and does not say
why, that is sent again without those that its agent never replied to.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from msgspec import UNSET, UnsetType
from msgspec.structs import replace

from thena import wording
from thena.durable.format import Progress
from thena.errors import ContextOverflowError, ProviderError
from thena.providers.base import ChatRequest
from thena.runner.place import Effect, Handler
from thena.values.messages import Message

_NAMES_MEDIA = re.compile(
    r"\b(images?|image_url|file_data|pdfs?|multi-?modal|take the file)\b(?!-|:\S)", re.IGNORECASE
)
_NOT_THE_REQUEST = (401, 402, 403, 404, 429)
# Only these show that the request itself is at fault, and that nothing was streamed. A replay
# knows them too, as a report keeps the status.
_BAD_REQUEST = (400, 413, 415, 422)


def refused_by(error: BaseException) -> str | UnsetType:
    """What a failure is a refusal of, if of anything."""
    if not isinstance(error, ProviderError) or error.status in _NOT_THE_REQUEST:
        return UNSET
    if _NAMES_MEDIA.search(str(error)) and not isinstance(error, ContextOverflowError):
        return "media"  # Some servers tell of that in a 500.
    return UNSET if error.transient else "request"


async def send_with_fewer_media(proceed: Handler, effect: Effect, task: Message) -> Any:
    """The reply, if need be without unanswered media from before `task`. Else the first failure."""
    try:
        return await proceed(effect)
    except ProviderError as refusal:
        if refusal.status in _BAD_REQUEST and refused_by(refusal) == "request":
            request: ChatRequest = effect.input
            assert effect.at.parent  # The agent's turn.
            if fewer := _without_unanswered(request.messages, task, effect.at.parent.name):
                with suppress(ProviderError):
                    reply = await proceed(replace(effect, input=replace(request, messages=fewer)))
                    words = "The model answered only without the files of an earlier message."
                    effect.at.run.shared.warn(words, refusal)
                    return reply
        raise


def _without_unanswered(
    messages: Sequence[Message], task: Message, agent: str
) -> tuple[Message, ...]:
    """The messages with a note for the earlier media that `agent` never replied to, if any."""
    fewer, is_earlier, has_reply, has_any = list[Message](), False, False, False
    for one in reversed(messages):
        if is_earlier and not has_reply and (one.images or one.files):
            one, has_any = replace(one, content=_with_note(one.content), images=(), files=()), True
        fewer.append(one)
        is_earlier = is_earlier or one == task
        if one.role != "tool":
            has_reply = one.role == "assistant" and (has_reply or one.agent == agent)
    return tuple(reversed(fewer)) if has_any else ()


def without_refused(progress: Progress, history: list[Any]) -> list[Any]:
    """The history without what overflowed the context, or the newest media if they were blamed.

    First come those that the run sent just as it failed, next those since the last run that was
    done, and then all. So as little goes as can.
    """
    is_overflow = progress.ending.error == "ContextOverflowError"
    if not (is_overflow or progress.ending.refused == "media"):
        return history
    own = _own_unanswered(history, progress.values[progress.root]["task"])
    starts = () if is_overflow else (own, _unanswered(history[: progress.settled]), 0)
    start = next((start for start in starts if any(map(_has_media, history[start:]))), own)
    kept = history[:start]
    for index, message in enumerate(history[start:], start):
        if index >= own and message["role"] == "user" and (is_overflow or _has_media(message)):
            continue
        kept.append(_as_text(message) if _has_media(message) else message)
    return kept


def _unanswered(history: list[Any]) -> int:
    """Where the messages after the last reply start."""
    return max((n for n, one in enumerate(history, 1) if one["role"] == "assistant"), default=0)


def _own_unanswered(history: list[Any], task: Any) -> int:
    start = _unanswered(history)
    prompts = [index for index in range(start, len(history)) if history[index] == task]
    # With no reply and its prompt gone, nothing tells what is the run's.
    return max(prompts, default=start or len(history))


def _has_media(message: dict[str, Any]) -> bool:
    return "images" in message or "files" in message


def _as_text(message: dict[str, Any]) -> dict[str, Any]:
    rest = {key: value for key, value in message.items() if key not in ("images", "files")}
    return rest | {"content": _with_note(message["content"])}


def _with_note(content: str) -> str:
    return f"{content}\n\n{wording.MEDIA_REMOVED}".lstrip()
